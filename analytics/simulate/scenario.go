// Package simulate replays logged usage under alternative pricing.
package simulate

import (
	"fmt"
	"slices"
	"strings"

	"tokenmargin/analytics/levers"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/fx"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usererror"
)

// Scenario is a set of changes. The zero value reproduces the actual results.
type Scenario struct {
	Name string `json:"name,omitzero"`
	// Each entry of Plans replaces the plan with the same name, or adds a plan.
	Plans []pricing.Plan `json:"plans,omitempty"`
	Moves []Move         `json:"moves,omitempty"`
	// RetiredPlans lists plans that must have no customers after Moves.
	RetiredPlans []string `json:"retire,omitempty"`
	// GrandfatherBefore keeps the baseline terms for customers that joined their plan before this day.
	GrandfatherBefore calendar.Day `json:"grandfather_before,omitzero"`
	// Levers are applied first, in order. All other changes apply to the resulting usage.
	Levers             []levers.Lever `json:"levers,omitempty"`
	ProviderPrices     []PriceChange  `json:"provider_prices,omitempty"`
	Swaps              []Swap         `json:"swaps,omitempty"`
	UsageGrowthPercent money.Amount   `json:"usage_growth_percent,omitzero"`
	OverheadPercent    *money.Amount  `json:"overhead_percent,omitempty"`
	Assumptions        Assumptions    `json:"assume,omitzero"`
	// IsExact applies limits per request instead of pro rata.
	IsExact bool `json:"exact,omitzero"`
}

// Move migrates customers from plan From to plan To.
type Move struct {
	From string `json:"from"`
	To   string `json:"to"`
	// Condition is WhenCheaper, or empty for an unconditional move.
	Condition string `json:"when,omitzero"`
	// CustomerIDs, if not empty, restricts the move to these customers.
	CustomerIDs []string `json:"customers,omitempty"`
}

// WhenCheaper moves only the customers who would pay less over the period.
const WhenCheaper = "cheaper"

// PriceChange changes the prices of Provider, of Model or, if both are empty, of all usage. It sets either
// ChangePercent or, for a model, new rates per million tokens.
type PriceChange struct {
	Provider           string        `json:"provider,omitzero"`
	Model              string        `json:"model,omitzero"`
	ChangePercent      money.Amount  `json:"change_percent,omitzero"`
	InputRate          *money.Amount `json:"input,omitempty"`
	OutputRate         *money.Amount `json:"output,omitempty"`
	CacheReadRate      *money.Amount `json:"cache_read,omitempty"`
	CacheWriteRate     *money.Amount `json:"cache_write,omitempty"`
	CacheWriteLongRate *money.Amount `json:"cache_write_long,omitempty"`
}

func (c *PriceChange) buildCatalogPrice() catalog.Price {
	return catalog.Price{
		Provider: c.Provider,
		Model:    c.Model,
		Rates: catalog.BuildTokenRates(
			c.InputRate,
			c.OutputRate,
			c.CacheReadRate,
			c.CacheWriteRate,
			c.CacheWriteLongRate,
		),
	}
}

// Swap serves the requests of model From with model To, with unchanged token counts.
type Swap struct {
	From string `json:"from"`
	To   string `json:"to"`
	// Plan and Feature, if set, restrict the swap.
	Plan    string `json:"plan,omitzero"`
	Feature string `json:"feature,omitzero"`
}

// Assumptions models customer reactions. The zero value means no reaction.
type Assumptions struct {
	// ChurnPercent is the percentage of affected customers that cancel, which removes their revenue and cost.
	ChurnPercent money.Amount `json:"churn_percent,omitzero"`
	// UsageDropPercent is the decrease in a customer's usage for each 10% increase in its bill.
	UsageDropPercent money.Amount `json:"usage_drop_percent,omitzero"`
}

// maxChanges limits the length of Moves, Swaps and ProviderPrices. Each conditional move requires an additional
// replay.
const maxChanges = 100

// Validate returns all validation errors that do not depend on workspace data.
func (s *Scenario) Validate() error {
	var validationErrors usererror.List
	validationErrors.AddError(pricing.PlansFile{Plans: s.Plans, OverheadPercent: s.OverheadPercent}.Validate())
	validationErrors.AddError(levers.ValidateLevers(s.Levers))
	if max(len(s.Moves), len(s.Swaps), len(s.ProviderPrices)) > maxChanges {
		validationErrors.AddErrorf("a scenario takes up to %d moves, swaps and price changes each", maxChanges)
		return validationErrors // The checks below are O(len(Moves) * len(RetiredPlans)).
	}
	validateRange := func(name string, value money.Amount, minValue, maxValue int64) {
		if value.Less(money.NewFromInt(minValue)) || money.NewFromInt(maxValue).Less(value) {
			validationErrors.AddErrorf("%s is %s; give a percentage from %d to %d", name, value, minValue, maxValue)
		}
	}
	validateRange("usage_growth_percent", s.UsageGrowthPercent, -100, 10_000)
	validateRange("churn_percent", s.Assumptions.ChurnPercent, 0, 100)
	validateRange("usage_drop_percent", s.Assumptions.UsageDropPercent, 0, 100)
	for i, move := range s.Moves {
		if move.From == "" || move.To == "" {
			validationErrors.AddErrorf("move %d: give both `from` and `to`", i+1)
		}
		if move.Condition != "" && move.Condition != WhenCheaper {
			validationErrors.AddErrorf(
				"move %d: when is %q; use %s, or leave it out to move everyone",
				i+1,
				move.Condition,
				WhenCheaper,
			)
		}
	}
	for i, swap := range s.Swaps {
		if swap.From == "" || swap.To == "" {
			validationErrors.AddErrorf("swap %d: give both `from` and `to`", i+1)
		}
	}
	for i, priceChange := range s.ProviderPrices {
		location := fmt.Sprintf("provider price %d: ", i+1)
		validateRange(location+"change_percent", priceChange.ChangePercent, -100, 10_000)
		if price := priceChange.buildCatalogPrice(); len(price.Rates) == 0 {
			continue
		} else if priceChange.Model == "" || priceChange.InputRate == nil || priceChange.OutputRate == nil || !priceChange.ChangePercent.IsZero() {
			validationErrors.AddErrorf(
				"%sgive either change_percent, or a model with its input and output rates",
				location,
			)
		} else {
			validationErrors.AddError(catalog.Overrides{Prices: []catalog.Price{price}}.Validate())
		}
	}
	for _, name := range s.RetiredPlans {
		if !slices.ContainsFunc(s.Moves, func(move Move) bool {
			return pricing.IsSameName(move.From, name) && move.Condition == "" && move.CustomerIDs == nil
		}) {
			validationErrors.AddErrorf(
				"retire: the customers of %q need somewhere to go; add a move from it with no `when` or `customers`",
				name,
			)
		}
		if slices.ContainsFunc(s.Moves, func(move Move) bool { return pricing.IsSameName(move.To, name) }) {
			validationErrors.AddErrorf(
				"retire: a move leads to %q, and nobody is moved twice; send it to a plan that stays",
				name,
			)
		}
	}
	return validationErrors.ToError()
}

// validateAgainstWorkspace checks the scenario's plans, models, customers and currencies against the workspace data.
func (r *scenarioReplay) validateAgainstWorkspace() error {
	var validationErrors usererror.List
	scenario := r.scenario
	baselinePlans := r.scope.Config.PlanSet
	validateExchangeRates := func(location string, versions pricing.PlanVersions) {
		for from := max(r.scope.From, r.scope.FirstDay); versions != nil && from < min(r.scope.Until, r.scope.LastDay+1); {
			plan, until := versions.FindVersion(from)
			needsRate := plan.HasForeignCurrency() && (!plan.IsFree() || plan.Limit != nil || !plan.Guards.IsZero())
			if needsRate && !r.scope.Config.ExchangeTable.CanConvert(plan.Currency, from) {
				validationErrors.AddErrorf(
					"%s: there is no exchange rate from %s, so no change can be worked out; import one",
					location,
					fx.MissingRate{From: plan.Currency.NormalizeCode(), To: r.scope.Config.Currency, Day: from},
				)
				return
			}
			from = until
		}
	}
	validatePlan := func(location, name string, planSet *pricing.PlanSet) {
		switch versions := planSet.FindPlan(name); {
		case versions == nil && (planSet != baselinePlans || !pricing.IsSameName(name, baselinePlans.DefaultPlan.GetName())):
			validationErrors.AddErrorf(
				"%s: there is no plan %q; the plans are: %s",
				location,
				name,
				strings.Join(planSet.ListNames(), ", "),
			)
		case versions == nil && !baselinePlans.DefaultPlan[0].IsRevenueKnown() || versions != nil && !versions[0].IsRevenueKnown():
			validationErrors.AddErrorf(
				"%s: what %s earns today is unknown, so no change can be worked out; import plans and subscriptions that give its terms",
				location,
				name,
			)
		default:
			validateExchangeRates(location, versions)
		}
	}
	validateModelPrice := func(location, model string) {
		if model != "" && r.priceCatalog.GetUSDRate(catalog.RateQuery{
			Model:     model,
			Timestamp: r.scope.LastDay.ToTime(),
		}) == nil {
			validationErrors.AddErrorf(
				"%s: %q has no known price; check its spelling, or add its price",
				location,
				model,
			)
		}
	}
	validateModelUsage := func(location string, models ...string) {
		for _, model := range models {
			if !r.scope.UsesModel(model) && !levers.HasTargetModel(scenario.Levers, model) {
				validationErrors.AddErrorf(
					"%s: no request used the model %q; the usage report lists those in use",
					location,
					model,
				)
			}
		}
	}
	for _, plan := range scenario.Plans {
		location := fmt.Sprintf("plan %q", plan.Name)
		previousErrorCount := len(validationErrors)
		if baselinePlans.FindPlan(plan.Name) != nil {
			validatePlan(location, plan.Name, baselinePlans)
		}
		if len(validationErrors) == previousErrorCount {
			validateExchangeRates(location, r.planSet.FindPlan(plan.Name))
		}
		if plan.Limit != nil {
			validateModelPrice(location+", limit", plan.Limit.To)
		}
		validateModelPrice(location+", guards", plan.Guards.FallbackModel)
	}
	for i, move := range scenario.Moves {
		location := fmt.Sprintf("move %d", i+1)
		validatePlan(location, move.From, baselinePlans)
		validatePlan(location, move.To, r.planSet)
		for _, id := range move.CustomerIDs {
			if r.scope.FindAccount(id) == nil {
				validationErrors.AddErrorf("%s: there is no customer %q", location, id)
			}
		}
	}
	for i, swap := range scenario.Swaps {
		location := fmt.Sprintf("swap %d", i+1)
		validateModelUsage(location, swap.From)
		validateModelPrice(location, swap.To)
		if swap.Plan != "" {
			validatePlan(location, swap.Plan, r.planSet)
		}
	}
	for i, priceChange := range scenario.ProviderPrices {
		isTarget := slices.ContainsFunc(r.listTargetModels(), func(model string) bool {
			return pricing.IsSameName(model, priceChange.Model)
		})
		if priceChange.Model != "" && !isTarget {
			validateModelUsage(fmt.Sprintf("provider price %d", i+1), priceChange.Model)
		}
	}
	return validationErrors.ToError()
}

// listTargetModels returns the models that swaps, fallbacks and downshifts may route requests to.
func (r *scenarioReplay) listTargetModels() (models []string) {
	for _, swap := range r.scenario.Swaps {
		models = append(models, swap.To)
	}
	for _, plan := range r.scenario.Plans {
		models = append(models, plan.Guards.FallbackModel)
		if plan.Limit != nil {
			models = append(models, plan.Limit.To)
		}
	}
	return slices.DeleteFunc(models, func(model string) bool { return model == "" })
}
