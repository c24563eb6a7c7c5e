package settings

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/fx"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/page"
)

func (h *Handler) handleCurrencyForm(c echo.Context) error {
	switch err := h.Data.SetCurrency(c); {
	case usererror.IsUserError(err):
		return h.renderCurrency(c, http.StatusBadRequest, err)
	case err != nil:
		return err
	}
	return c.Redirect(http.StatusSeeOther, currencyPath)
}

func (h *Handler) handleCurrencyPage(c echo.Context) error {
	return h.renderCurrency(c, http.StatusOK, nil)
}

func (h *Handler) renderCurrency(c echo.Context, status int, userError error) error {
	return h.Pages.WithPage(c, func(context *page.Context) error {
		context.SetTitle("Currency", "Every figure is in one currency, at the exchange rates that you import.")
		return page.RenderHTML(
			c,
			status,
			currencyView(context, cmp.Or(c.FormValue("code"), string(context.Config.Currency)), userError),
		)
	})
}

type exchangeRateRow struct {
	Currency   money.Currency `json:"currency" label:"Currency"`
	LatestRate string         `json:"latest" label:"Latest rate"`
	AsOf       calendar.Day   `json:"as_of" label:"As of"`
	FirstDay   calendar.Day   `json:"first" label:"Rates begin"`
	UsedFor    string         `json:"used_for" label:"Prices in it"`
}

// buildExchangeRateRows returns one row per currency convertible to the reporting currency. Currencies used by prices
// come first.
func buildExchangeRateRows(context *page.Context) report.AnyReport {
	usageByCurrency := map[money.Currency]string{money.USD: "providers"}
	for _, versions := range context.Config.PlanSet.Plans {
		if plan := versions.GetLatest(); plan.HasForeignCurrency() && !plan.IsFree() {
			if code := plan.Currency.NormalizeCode(); usageByCurrency[code] == "" {
				usageByCurrency[code] = plan.Name
			} else {
				usageByCurrency[code] += ", " + plan.Name
			}
		}
	}
	var usedRows, unusedRows []exchangeRateRow
	for _, sourceCurrency := range context.Config.ExchangeTable.ListSourceCurrencies() {
		history := context.Config.ExchangeTable.GetHistory(sourceCurrency)
		if len(history) == 0 {
			continue
		}
		latestRate := history[len(history)-1]
		row := exchangeRateRow{
			Currency: sourceCurrency,
			LatestRate: fx.Rate{
				From: sourceCurrency,
				To:   context.Config.Currency,
				Rate: latestRate.RoundForDisplay(),
			}.String(),
			AsOf:     latestRate.RateDay,
			FirstDay: history[0].EffectiveFrom,
			UsedFor:  usageByCurrency[sourceCurrency],
		}
		if latestRate.IntermediateCurrency != "" {
			row.LatestRate += fmt.Sprintf(" (via %s)", latestRate.IntermediateCurrency)
		}
		if row.UsedFor != "" {
			usedRows = append(usedRows, row)
		} else {
			unusedRows = append(unusedRows, row)
		}
	}
	return report.NewRowsReport(slices.Concat(usedRows, unusedRows))
}
