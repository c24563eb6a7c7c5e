package margin

import (
	"cmp"
	"strings"

	"github.com/a-h/templ"

	"tokenmargin/analytics"
	"tokenmargin/analytics/cost"
	"tokenmargin/analytics/drivers"
	"tokenmargin/analytics/margin"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

// customerPageData is the view model of the customer detail page.
type customerPageData struct {
	report                   *margin.CustomerReport
	charges                  *cost.ChargesReport
	dailyCostChart           ui.Chart
	modelChart, featureChart ui.Chart
	subscriptionRows         []subscriptionRow
	drivers                  templ.Component
}

type subscriptionRow struct {
	Plan  string `json:"plan"`
	From  string `json:"from"`
	To    string `json:"to"`
	Seats int64  `json:"seats"`
	Terms string `json:"terms"`
}

func buildCustomerPage(context *page.Context) (_ templ.Component, err error) {
	if context.Customer == "" {
		context.Layout.CurrentURL.Path = "/customers"
		return buildCustomersPage(context)
	}
	var data customerPageData
	data.report, err = context.RunReport[*margin.CustomerReport](registry.Customer, context.WithGrouping(""))
	if err != nil {
		return nil, err
	}
	data.charges, err = context.RunReport[*cost.ChargesReport](registry.Charges, context.WithGrouping(""))
	if err != nil {
		return nil, err
	}
	data.dailyCostChart, err = context.BuildDailyCostChart()
	if err != nil {
		return nil, err
	}
	data.modelChart, data.featureChart, err = buildCostBreakdownCharts(context)
	if err != nil {
		return nil, err
	}
	data.drivers, err = driversSection.BuildComponent(context)
	if err != nil {
		return nil, err
	}
	account := context.Accounts[0]
	for _, interval := range account.Intervals {
		if interval.Subscription != nil {
			data.subscriptionRows = append(data.subscriptionRows, newSubscriptionRow(interval))
		}
	}
	context.SetTitle(account.GetLabel(), "")
	if account.Name != "" {
		context.Layout.Subtitle = account.ID + " · " + context.Layout.Subtitle
	}
	return customerView(context, data), nil
}

func buildCustomerFigures(currency money.Currency, summary margin.CustomerSummary) []ui.Figure {
	figures := page.BuildMarginFigures(currency, summary.MarginFigures)
	figures[0].Note = "on " + cmp.Or(summary.Plan, "no plan")
	figures[1].Note = report.FormatPlural(summary.RequestCount, "request")
	if summary.Margin.Amount.IsNegative() && summary.Revenue.Amount.IsPositive() {
		figures[2].Change = "at a loss"
		figures[2].Color = ui.ColorNegative
	}
	return figures
}

func newSubscriptionRow(interval pricing.SubscriptionInterval) subscriptionRow {
	plan, _ := interval.Plan.FindVersion(interval.Until - 1)
	row := subscriptionRow{Plan: plan.Name, From: interval.From.String(), To: "open", Seats: interval.GetSeatCount()}
	terms := analytics.DescribePlan(plan)
	if interval.Until != calendar.MaxDay {
		row.To = (interval.Until - 1).String()
	}
	if interval.Subscription.CustomFee != nil {
		terms = append(
			terms,
			"its own fee of "+plan.Currency.FormatAmount(*interval.Subscription.CustomFee)+" a month instead",
		)
	}
	if discountPercent := interval.Subscription.DiscountPercent.Round(2); discountPercent.IsPositive() {
		terms = append(terms, discountPercent.String()+"% off")
	} else if discountPercent.IsNegative() {
		terms = append(terms, discountPercent.Neg().String()+"% more, since less of its price is tax")
	}
	row.Terms = strings.Join(terms, "; ")
	if interval.IsTrial {
		row.Terms = "Trial"
	}
	return row
}

const driversTitle = "Why it costs this much"

// driversSection compares the customer with its plan average.
var driversSection = page.LazySection{
	Name:        "drivers",
	Title:       driversTitle,
	LoadingText: "Comparing it with its plan…",
	BuildContent: func(context *page.Context) (templ.Component, error) {
		result, err := context.RunReport[*drivers.Report](registry.Drivers, context.WithGrouping("customer"))
		if err != nil {
			return nil, err
		}
		return page.DriverExplanationCard(driversTitle, "customer", result.Summary.Explanation), nil
	},
}
