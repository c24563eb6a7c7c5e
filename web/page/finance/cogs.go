package finance

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/a-h/templ"
	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/accounting"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/app"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/money"
	"tokenmargin/web/middleware"
	"tokenmargin/web/page"
	"tokenmargin/web/page/editor"
	"tokenmargin/web/ui"
)

func buildCOGSPage(context *page.Context) (templ.Component, error) {
	result, err := context.RunReport[*accounting.COGSReport](registry.COGS, context.Filter)
	if err != nil {
		return nil, err
	}
	return cogsView(context.SetTitle("COGS", ""), result), nil
}

func buildCOGSFigures(context *page.Context, summary accounting.COGSFigures) []ui.Figure {
	currency := context.Config.Currency
	otherCosts := money.NewOptionalIf(summary.Cost.Known, summary.COGS.Amount.Sub(summary.Cost.Amount))
	formatShare := func(part money.Optional) string {
		if !part.Known {
			return ""
		}
		return report.FormatPercent(report.ComputeShare(part.Amount, summary.COGS.Amount)) + " of COGS"
	}
	return []ui.Figure{
		{Key: "cogs", Value: page.FormatRoundedMoney(currency, summary.COGS)},
		{Key: "cost", Value: page.FormatRoundedMoney(currency, summary.Cost), Note: formatShare(summary.Cost)},
		{
			Key:   "other_costs",
			Label: "Everything else",
			Value: page.FormatRoundedMoney(currency, otherCosts),
			Note:  formatShare(otherCosts),
		},
		{Key: "internal_cost", Value: page.FormatRoundedMoney(currency, summary.InternalCost)},
	}
}

func buildCOGSWaterfall(context *page.Context, summary accounting.COGSFigures) ui.Chart {
	steps := []ui.WaterfallStep{
		{Name: report.GetLabel("cost"), Amount: summary.Cost.Amount, Color: ui.ColorCost, IsTotal: true},
	}
	for _, part := range []struct {
		key    string
		amount money.Amount
	}{
		{key: "overhead", amount: summary.Overhead.Amount},
		{key: "payment_fees", amount: summary.PaymentFees},
		{key: "monthly_costs", amount: summary.MonthlyCosts},
		{key: "unreconciled", amount: summary.UnreconciledCost},
	} {
		steps = append(steps, ui.WaterfallStep{
			Name:   report.GetLabel(part.key),
			Amount: part.amount,
			Color:  ui.ColorNeutral,
		})
	}
	return ui.BuildWaterfallChart(
		context.Config.Currency,
		"From request cost to COGS",
		"COGS",
		append(
			steps,
			ui.WaterfallStep{Name: "COGS", Amount: summary.COGS.Amount, Color: ui.ColorCost, IsTotal: true},
		)...)
}

func describeMonthlyCost(monthlyCost *billing.MonthlyCost) string {
	text := monthlyCost.Currency.FormatAmount(monthlyCost.Amount) + " a month"
	switch {
	case monthlyCost.From != 0 && monthlyCost.From == monthlyCost.To:
		text = monthlyCost.Currency.FormatAmount(monthlyCost.Amount) + " in " + ui.FormatMonth(monthlyCost.From)
	case monthlyCost.From != 0 && monthlyCost.To != 0:
		text += ", " + ui.FormatMonthRange(monthlyCost.From, monthlyCost.To)
	case monthlyCost.From != 0:
		text += " from " + ui.FormatMonth(monthlyCost.From)
	case monthlyCost.To != 0:
		text += " until " + ui.FormatMonth(monthlyCost.To)
	}
	text += ", " + describeAllocationBasis(monthlyCost.Basis)
	if monthlyCost.HasTrafficFilter() {
		text += " among the users of " + strings.Join(slices.Concat(monthlyCost.Features, monthlyCost.Models), ", ")
	}
	return text
}

func describeAllocationBasis(basis billing.AllocationBasis) string {
	if basis == billing.AllocateEvenly {
		return "shared evenly"
	}
	return "shared by " + string(basis)
}

func listAllocationBasisOptions() (options []ui.Option) {
	for _, basis := range billing.AllocationBases {
		options = append(options, ui.Option{
			Value: string(basis),
			Label: strings.TrimPrefix(describeAllocationBasis(basis), "shared "),
		})
	}
	return options
}

// handleCostsForm handles all forms of the COGS page, dispatching on the "change" field.
func (h *Handler) handleCostsForm(c echo.Context) error {
	form, err := c.FormParams()
	if err != nil {
		return err
	}
	var updatedCosts billing.CostConfig
	if err := configfile.DecodeForm(form, editor.FormPrefix, &updatedCosts); err != nil {
		return err
	}
	var removedCost billing.MonthlyCost
	change := app.ChangeInfo{Actor: middleware.GetPrincipal(c).Name}
	switch form.Get("change") {
	case "payment-fees":
		change.Summary = "Payment fees set"
		updatedCosts.PaymentFees = cmp.Or(updatedCosts.PaymentFees, &billing.PaymentFees{})
	case "internal":
		change.Summary = "Internal traffic set"
		updatedCosts.InternalTraffic = cmp.Or(updatedCosts.InternalTraffic, &billing.InternalTraffic{})
	case "remove":
		removedCost.From, _ = calendar.ParseMonth(form.Get("from"))
		change.Summary = "Monthly cost " + form.Get("name") + " removed"
		removedCost.Name = form.Get("name")
	default:
		change.Summary = "Monthly cost " + form.Get(editor.FormPrefix+".monthly_costs.0.name") + " set"
	}
	if err := h.Workspace.ConfigEditor.EditCosts(c.Request().Context(), change, updatedCosts, removedCost); err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, "/cogs#costs")
}
