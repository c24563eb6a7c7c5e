package pricing

import (
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/hosting"
	"tokenmargin/analytics/levers"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

// leverChoices holds the selectable values for a lever's fields.
type leverChoices struct {
	features, plans []string
	// cheapestModel is the model in use with the lowest output rate. It is the default target of a new routing or
	// cascade lever.
	cheapestModel string
}

func getLeverChoices(context *page.Context) leverChoices {
	choices := leverChoices{
		features: hosting.ListFeatures(context.Snapshot),
		plans: slices.DeleteFunc(analytics.ListPlanNames(context.Snapshot), func(name string) bool {
			return name == pricing.InternalPlan || name == pricing.UnreconciledPlan
		}),
	}
	var minPrice money.Amount
	for _, model := range context.ListModels() {
		if rate := context.Config.Catalog.GetUSDRate(catalog.RateQuery{
			Model:     model,
			Timestamp: context.LastDay.ToTime(),
		}); rate != nil {
			price := rate.GetComponentRate(catalog.ComponentOutput)
			if price.IsPositive() && (choices.cheapestModel == "" || price.Less(minPrice)) {
				choices.cheapestModel = model
				minPrice = price
			}
		}
	}
	return choices
}

// getDefaultFields returns the initial fields of a new lever as alternating keys and values.
func (c leverChoices) getDefaultFields(kind levers.Kind) []string {
	return append([]string{"kind", string(kind)}, map[levers.Kind][]string{
		levers.ResponseCache: {"percent", "10"},
		levers.Routing:       {"percent", "30", "to", c.cheapestModel},
		levers.Cascade:       {"percent", "100", "escalate_percent", "30", "to", c.cheapestModel},
		levers.Compression:   {"percent", "20"},
		levers.Compaction:    {"tokens", "16000"},
		levers.OutputCap:     {"tokens", "1000"},
		levers.Batch:         {"percent", "20"},
		levers.SelfHosting: {
			"gpu_price",
			hosting.DefaultSetup.GPUPrice.String(),
			"tokens_per_hour",
			hosting.DefaultSetup.TokensPerHour.String(),
		},
	}[kind]...)
}

var cacheLifetimeOptions = []ui.Option{
	{Label: "The best"},
	{Value: levers.NoCache, Label: "No cache"},
	{Value: levers.ShortTTL, Label: "Short"},
	{Value: levers.LongTTL, Label: "Long"},
}

// percentLabelsByKind holds the percent field's label for the lever kinds that require it.
var percentLabelsByKind = map[levers.Kind]string{
	levers.ResponseCache: "Requests answered (%)",
	levers.Routing:       "Requests routed (%)",
	levers.Cascade:       "Requests that try it (%)",
	levers.Compression:   "Prompts shorter by (%)", levers.Batch: "Work that can wait (%)",
}

func getLeverPercent(lever levers.Lever) money.Amount {
	if lever.Percent == nil {
		return money.NewFromInt(100)
	}
	return *lever.Percent
}
