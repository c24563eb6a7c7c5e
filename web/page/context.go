// Package page provides the request context, layout and components that the page packages share.
package page

import (
	"context"
	"net/http"

	"github.com/a-h/templ"
	"github.com/labstack/echo/v4"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/auth"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/ui"
)

// Context is the context of one report page request. It holds a ledger snapshot, so it must not be retained after the
// callback returns.
type Context struct {
	*analytics.Scope
	Ctx    context.Context
	Layout ui.Layout
}

// BuildFunc builds a page or one of its sections.
type BuildFunc func(*Context) (templ.Component, error)

// NewDashboardHandler returns a handler for the page whose main report is entry. If there is no usage data, it renders
// the welcome page.
func (r *Renderer) NewDashboardHandler(entry *registry.Entry, buildPage BuildFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		err := r.WithPage(c, func(context *Context) error {
			if context.IsEmpty() {
				context.SetTitle("Welcome", "Usage shows what you spend. Add what you charge, and it shows margins.")
				return respond(context.Ctx, c, http.StatusOK, welcomePage(context))
			}
			// The layout shows these notices even if the report is in a lazy section.
			context.Layout.Notices = entry.BuildNotices(context.Snapshot, context.Filter)
			content, err := buildPage(context)
			if err != nil {
				return err
			}
			return respond(context.Ctx, c, http.StatusOK, content)
		})
		if usererror.IsUserError(err) && !isFragment(c) {
			return r.renderFilterError(c, err)
		}
		return err
	}
}

// renderFilterError renders an invalid query parameter error together with the filter bar, so that the user can
// correct it.
func (r *Renderer) renderFilterError(c echo.Context, userError error) error {
	return r.withScope(c, analytics.UnrestrictedFilter, func(context *Context) error {
		context.Layout.Filter = analytics.UnrestrictedFilter
		return RenderHTML(
			c,
			http.StatusBadRequest,
			filterErrorView(context.SetTitle("Nothing to show", "Change the filters, or clear them."), userError),
		)
	})
}

func (r *Renderer) WithPage(c echo.Context, callback func(*Context) error) error {
	filter, err := analytics.ParseFilter(c.QueryParams())
	if err != nil {
		return err
	}
	return r.withScope(c, filter, callback)
}

func (r *Renderer) withScope(c echo.Context, filter analytics.Filter, callback func(*Context) error) error {
	filter.Limit = ui.RowsPerPage
	ctx := c.Request().Context()
	return r.Ledger.ReadSnapshot(ctx, func(snapshot *ledger.Snapshot) error {
		scope, err := analytics.NewScope(snapshot, filter)
		if err != nil {
			return err
		}
		return callback(
			&Context{Scope: scope, Ctx: ui.NewContext(ctx, snapshot.Config.Currency), Layout: r.NewLayout(c, "", "")},
		)
	})
}

// SetTitle sets the page title and subtitle. If subtitle is empty, it defaults to the covered date range.
func (c *Context) SetTitle(title, subtitle string) *Context {
	c.Layout.Title = title
	c.Layout.Subtitle = subtitle
	if subtitle != "" {
		return c
	}
	firstDay := max(c.From, c.FirstDay)
	lastDay := min(c.Until-1, c.LastDay)
	c.Layout.Subtitle = "No usage in this period"
	if firstDay <= lastDay {
		const layout = "2 Jan 2006"
		c.Layout.Subtitle = firstDay.ToTime().Format(layout)
		if firstDay < lastDay {
			c.Layout.Subtitle += " – " + lastDay.ToTime().Format(layout)
		}
	}
	if c.Config.TimeZone != "" {
		c.Layout.Subtitle += ", " + c.Config.TimeZone + " time"
	}
	return c
}

// FilterChoices holds the selectable values of the filter bar.
type FilterChoices struct {
	Months []ui.Option
	Plans  []string
}

func (c *Context) GetFilterChoices() (choices FilterChoices) {
	for _, month := range c.ListMonths() {
		choices.Months = append(choices.Months, ui.Option{Value: month.String(), Label: c.FormatMonthLabel(month)})
	}
	choices.Plans = analytics.ListPlanNames(c.Snapshot)
	return choices
}

func BuildNameOptions(emptyLabel string, names []string) []ui.Option {
	options := ui.BuildOptions(emptyLabel, names...)
	for i, name := range names { // Restore the underscores that ui.BuildOptions replaces in labels.
		options[len(options)-len(names)+i].Label = name
	}
	return options
}

func (c *Context) FormatMonthLabel(month calendar.Month) string {
	if c.IsPartialMonth(month) {
		return ui.FormatMonth(month) + " (partial)"
	}
	return ui.FormatMonth(month)
}

func (c *Context) buildCustomerURL(id string) string {
	return c.BuildLink("/customer", "customer", id, "plan", "")
}

func (c *Context) GetCustomerRowHeader(id string) (text, link string) {
	if account := c.FindAccount(id); account != nil {
		return account.GetLabel(), c.buildCustomerURL(id)
	}
	return id, ""
}

func (c *Context) IsAdmin() bool { return c.Layout.Principal.HasRole(auth.Admin) }

func FormatRoundedMoney(currency money.Currency, money money.Optional) string {
	if !money.Known {
		return report.UnknownPlaceholder
	}
	return currency.FormatRounded(money.Amount)
}
