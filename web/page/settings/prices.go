package settings

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics"
	"tokenmargin/analytics/cost"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/registry"
	"tokenmargin/internal/app"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/middleware"
	"tokenmargin/web/page"
	"tokenmargin/web/page/editor"
	"tokenmargin/web/ui"
)

const (
	pricesPath      = "/settings/prices"
	maxModelMatches = 30
)

// pricesPageData is the view model of the prices page.
type pricesPageData struct {
	layout          ui.Layout
	overrides       catalog.Overrides
	usageReport     *cost.UsageReport
	models          []string
	provider, model string
	history         []catalog.PricePeriod
	matches         []catalog.ModelEntry
	// form holds the submitted values if validation failed.
	form      url.Values
	userError error
}

func (h *Handler) handlePricesPage(c echo.Context) error {
	return h.renderPrices(c, http.StatusOK, &pricesPageData{})
}

func (h *Handler) renderPrices(c echo.Context, status int, data *pricesPageData) error {
	data.layout = h.Pages.NewLayout(
		c,
		"Provider prices",
		"List prices as of "+catalog.GetBundledDate().
			ToTime().
			Format("2 January 2006")+
			", under your own. A change reprices all history.",
	)
	data.provider = c.QueryParam("provider")
	data.model = strings.TrimSpace(c.QueryParam("model"))
	err := h.Workspace.Ledger.ReadSnapshot(c.Request().Context(), func(snapshot *ledger.Snapshot) (err error) {
		data.overrides = snapshot.Config.Prices
		data.models = snapshot.ListModels()
		if data.model != "" {
			data.history = snapshot.Config.Catalog.GetPriceHistory(data.provider, data.model)
			data.matches = snapshot.Config.Catalog.SearchModels(data.model)
			if len(data.matches) == 0 {
				data.matches = snapshot.Config.Catalog.SuggestModels(data.model)
			}
		}
		filter := analytics.UnrestrictedFilter
		data.usageReport, err = registry.Usage.RunAs[*cost.UsageReport](c.Request().Context(), snapshot, filter, nil)
		if err == nil {
			slices.SortStableFunc(data.usageReport.Rows, func(a, b cost.UsageRow) int {
				return cmp.Compare(b.UnpricedRequestCount, a.UnpricedRequestCount)
			})
		}
		return err
	})
	if err != nil {
		return err
	}
	return page.RenderHTML(c, status, pricesView(data))
}

func buildPricesURL(provider, model string) string {
	return ui.SetQueryParameters(&url.URL{Path: pricesPath}, "provider", provider, "model", model)
}

// priceForm holds the fields of all forms on the prices page.
type priceForm struct {
	Name              string        `json:"name"`
	Model             string        `json:"model"`
	Provider          string        `json:"provider"`
	Tier              string        `json:"service_tier"`
	Region            string        `json:"region"`
	EffectiveFrom     calendar.Day  `json:"effective_from"`
	AbovePromptTokens int64         `json:"above_prompt_tokens"`
	Percent           money.Amount  `json:"percent"`
	Input             *money.Amount `json:"input"`
	Output            *money.Amount `json:"output"`
	CacheRead         *money.Amount `json:"cache_read"`
	CacheWrite        *money.Amount `json:"cache_write"`
	CacheWriteLong    *money.Amount `json:"cache_write_long"`
}

func (f *priceForm) buildPrice() catalog.Price {
	return catalog.Price{
		Model:             f.Model,
		Provider:          f.Provider,
		Tier:              f.Tier,
		Region:            f.Region,
		EffectiveFrom:     f.EffectiveFrom,
		AbovePromptTokens: f.AbovePromptTokens,
		Rates:             catalog.BuildTokenRates(f.Input, f.Output, f.CacheRead, f.CacheWrite, f.CacheWriteLong),
	}
}

// applyAction applies action, the value of the "do" field, to the overrides.
func (f *priceForm) applyAction(action string, overrides *catalog.Overrides) error {
	discount := catalog.Discount{
		Provider:      f.Provider,
		Model:         f.Model,
		Percent:       f.Percent,
		EffectiveFrom: f.EffectiveFrom,
	}
	switch action {
	case "Price added":
		// Keep the price list's other prompt size bands, so that bands can be added one at a time.
		remainingOverrides := *overrides
		remainingOverrides.RemovePrices(f.buildPrice())
		priceList := []catalog.Price{f.buildPrice()}
		for _, price := range overrides.Prices {
			isInPriceList := !slices.ContainsFunc(
				remainingOverrides.Prices,
				func(retainedPrice catalog.Price) bool { return describePrice(retainedPrice) == describePrice(price) },
			)
			if isInPriceList && price.AbovePromptTokens != f.AbovePromptTokens {
				priceList = append(priceList, price)
			}
		}
		overrides.AddPrices(priceList)
	case "Price removed":
		overrides.RemovePrices(f.buildPrice())
	case "Alias added":
		overrides.AddAlias(catalog.Alias{Name: f.Name, Model: f.Model, Provider: f.Provider})
		if overrides.Validate() == nil && catalog.New(*overrides).GetPriceHistory("", f.Name) == nil {
			return usererror.Newf(
				"%q has no known price either; look its name up above, or add its price first",
				f.Model,
			)
		}
	case "Alias removed":
		overrides.RemoveAlias(f.Name)
	case "Discount added":
		overrides.AddDiscount(discount)
	case "Discount removed":
		overrides.RemoveDiscount(discount)
	case "Imported catalogs removed":
		overrides.RemoveImportedModels()
	default:
		return usererror.Newf("%q is not a change to prices", action)
	}
	return nil
}

func (h *Handler) handlePricesForm(c echo.Context) error {
	values, err := c.FormParams()
	if err != nil {
		return err
	}
	var form priceForm
	action := values.Get("do")
	err = configfile.DecodeForm(values, editor.FormPrefix, &form)
	if err == nil {
		change := app.ChangeInfo{
			Actor:   middleware.GetPrincipal(c).Name,
			Summary: strings.TrimSuffix(action+": "+cmp.Or(form.Name, form.Model, form.Provider), ": "),
		}
		err = h.Workspace.ConfigEditor.EditPrices(
			c.Request().Context(),
			change,
			func(overrides *catalog.Overrides) error {
				return form.applyAction(action, overrides)
			},
		)
	}
	if usererror.IsUserError(err) {
		return h.renderPrices(c, http.StatusBadRequest, &pricesPageData{form: values, userError: err})
	} else if err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, buildPricesURL("", cmp.Or(form.Name, form.Model)))
}

// getSubmittedValue returns the submitted value of key if the form for action was rejected, and defaultValue
// otherwise.
func (d *pricesPageData) getSubmittedValue(action, key, defaultValue string) string {
	if d.form.Get("do") == action {
		return d.form.Get(editor.FormPrefix + "." + key)
	}
	return defaultValue
}
