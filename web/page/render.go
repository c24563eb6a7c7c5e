package page

import (
	"bytes"
	"context"
	"net/http"
	"net/url"

	"github.com/a-h/templ"
	"github.com/labstack/echo/v4"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/auth"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/middleware"
	"tokenmargin/web/static"
	"tokenmargin/web/ui"
)

// Renderer provides page handlers with the layout and a ledger snapshot.
type Renderer struct {
	Ledger *ledger.Ledger
	Auth   *middleware.Auth
}

const currencyKey = "currency"

// InjectCurrency is middleware that stores the reporting currency in the request context for renderHTML.
func (r *Renderer) InjectCurrency(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		c.Set(currencyKey, r.Ledger.GetConfig().Currency)
		return next(c)
	}
}

// RenderHTML responds with content, or with one of its tables if the request names one.
func RenderHTML(c echo.Context, status int, content templ.Component) error {
	currency, _ := c.Get(currencyKey).(money.Currency)
	if isFragment(c) {
		content = templ.Join(content, ui.DefinitionPopovers())
	}
	return respond(ui.NewContext(c.Request().Context(), currency), c, status, content)
}

// respond implements RenderHTML. ctx must come from ui.NewContext.
func respond(ctx context.Context, c echo.Context, status int, content templ.Component) error {
	var pageURL *url.URL
	if c.Request().Method == http.MethodGet {
		pageURL = c.Request().URL
	}
	if name := c.QueryParam(ui.TableParameter); name != "" && pageURL != nil && status == http.StatusOK {
		table, err := ui.FindTable(ctx, content, pageURL, name)
		if err != nil {
			return err
		}
		if table != nil {
			return sendTable(c, name, table)
		}
		status = http.StatusNotFound
	}
	var html bytes.Buffer
	if err := content.Render(ui.WithTableExports(ctx, pageURL), &html); err != nil {
		return err
	}
	return c.HTMLBlob(status, html.Bytes())
}

// NewLayout returns the layout for the request. Callers may modify its CurrentURL.
func (r *Renderer) NewLayout(c echo.Context, title, subtitle string) ui.Layout {
	filter, err := analytics.ParseFilter(c.QueryParams())
	if err != nil {
		filter = analytics.UnrestrictedFilter
	}
	return ui.Layout{
		Title: title, Subtitle: subtitle, CurrentURL: new(*c.Request().URL), Filter: filter,
		Principal: middleware.GetPrincipal(c), CanSignOut: !r.Auth.IsDemo, BuildStaticURL: static.BuildURL,
	}
}

// fragmentHeader marks a request for an HTML fragment that a script inserts into the page.
const fragmentHeader = "X-Fragment"

func isFragment(c echo.Context) bool { return c.Request().Header.Get(fragmentHeader) != "" }

func (r *Renderer) RenderError(c echo.Context, status int, userErrors usererror.List) error {
	if isFragment(c) {
		return RenderHTML(c, status, ui.ErrorBanner(userErrors))
	}
	if principal, isAuthenticated := r.Auth.AuthenticateRequest(c); isAuthenticated {
		c.Set(middleware.PrincipalKey, principal)
	}
	layout := r.NewLayout(c, "That did not work", "")
	layout.Filter = analytics.UnrestrictedFilter
	if status == http.StatusNotFound {
		layout.Title = "No such page"
		userErrors = usererror.List{"There is nothing at this address."}
	}
	return RenderHTML(c, status, errorPage(layout, userErrors))
}

func BuildNewPasswordAttributes(isRequired bool) templ.Attributes {
	return templ.Attributes{"required": isRequired, "minlength": auth.MinPasswordLength}
}
