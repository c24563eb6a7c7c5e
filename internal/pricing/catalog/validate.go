package catalog

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// maxRate is over 100 times the highest list price, and low enough that no sum of token counts overflows an Amount.
var maxRate = money.NewFromInt(100_000)

// Validate returns all validation errors as a usererror.List, or nil.
func (o Overrides) Validate() error {
	var validationErrors usererror.List
	o.validatePrices(&validationErrors)
	o.validateAliases(&validationErrors)
	o.validateDiscounts(&validationErrors)
	for _, model := range o.ImportedModels {
		for _, priceRow := range model.Rows {
			validateRates(&validationErrors, "imported model "+model.Name, priceRow.Rates)
		}
	}
	return validationErrors.ToError()
}

func (o Overrides) validatePrices(validationErrors *usererror.List) {
	bandsByList := map[priceListKey][]int64{}
	for _, price := range o.Prices {
		bandsByList[price.getPriceListKey()] = append(bandsByList[price.getPriceListKey()], price.AbovePromptTokens)
	}
	type bandKey struct {
		priceListKey
		abovePromptTokens int64
	}
	seenKeys := map[bandKey]bool{}
	for _, price := range o.Prices {
		price = price.normalizePrice()
		id := price.getPriceListKey()
		location := price.formatLocation()
		if id.model == "" {
			validationErrors.AddErrorf("a price has no model; give the name that the logs use")
		}
		for _, component := range []Component{ComponentInput, ComponentOutput} {
			if _, exists := price.Rates[component]; !exists {
				validationErrors.AddErrorf(
					"%s: %s is missing; give USD per million tokens, or 0 if it is free",
					location,
					component,
				)
			}
		}
		validateRates(validationErrors, location, price.Rates)
		switch {
		case price.AbovePromptTokens < 0:
			validationErrors.AddErrorf(
				"%s: above_prompt_tokens is negative; leave it empty for the base rates",
				location,
			)
		case seenKeys[bandKey{priceListKey: id, abovePromptTokens: price.AbovePromptTokens}]:
			validationErrors.AddErrorf("%s: given twice; remove one row, or give it another effective_from", location)
		case !slices.Contains(bandsByList[id], 0):
			validationErrors.AddErrorf(
				"%s: shorter prompts have no rate; add a row of the same date and tier with above_prompt_tokens empty",
				location,
			)
		}
		seenKeys[bandKey{priceListKey: id, abovePromptTokens: price.AbovePromptTokens}] = true
	}
}

func (p Price) formatLocation() string {
	parts := []string{"price of " + p.Model}
	for _, detail := range []string{p.Provider, p.Tier, p.Region} {
		if detail != "" {
			parts = append(parts, detail)
		}
	}
	if p.EffectiveFrom != 0 {
		parts = append(parts, "from "+p.EffectiveFrom.String())
	}
	if p.AbovePromptTokens != 0 {
		parts = append(parts, fmt.Sprintf("above %d tokens", p.AbovePromptTokens))
	}
	return strings.Join(parts, ", ")
}

func validateRates(validationErrors *usererror.List, location string, rates map[Component]money.Amount) {
	for _, component := range slices.Sorted(maps.Keys(rates)) {
		switch rate := rates[component]; {
		case !slices.Contains(Components, component):
			validationErrors.AddErrorf("%s: %q is not a rate; use one of %v", location, component, Components)
		case rate.IsNegative():
			validationErrors.AddErrorf(
				"%s: %s is %s; a rate is 0 or more, so leave it empty if it is unknown",
				location,
				component,
				rate,
			)
		case maxRate.Less(rate):
			validationErrors.AddErrorf(
				"%s: %s is %s, above the limit of %s; give USD per million tokens or per thousand calls",
				location,
				component,
				rate,
				maxRate,
			)
		case rate != rate.Round(rateDecimals):
			validationErrors.AddErrorf(
				"%s: %s is %s; round it to %d decimals, and check that it is per million tokens",
				location,
				component,
				rate,
				rateDecimals,
			)
		}
	}
}

func (o Overrides) validateAliases(validationErrors *usererror.List) {
	targetByAlias := map[string]string{}
	for _, alias := range o.Aliases {
		name := normalizeName(alias.Name)
		model := normalizeName(alias.Model)
		switch {
		case name == "" || model == "":
			validationErrors.AddErrorf(
				"alias %q of %q: give both the name in the logs and the model that it stands for",
				alias.Name,
				alias.Model,
			)
		case targetByAlias[name] != "":
			validationErrors.AddErrorf("alias %s: given twice; remove one", alias.Name)
		default:
			targetByAlias[name] = model
		}
	}
	for _, alias := range o.Aliases {
		name := normalizeName(alias.Name)
		for currentName, hopCount := targetByAlias[name], 0; currentName != "" && hopCount < len(targetByAlias); currentName, hopCount = targetByAlias[currentName], hopCount+1 {
			if currentName == name {
				validationErrors.AddErrorf(
					"alias %s: leads back to itself; point it at a model with a price",
					alias.Name,
				)
				break
			}
		}
	}
}

func (o Overrides) validateDiscounts(validationErrors *usererror.List) {
	seenKeys := map[priceListKey]bool{}
	for _, discount := range o.Discounts {
		scope := strings.TrimSpace(discount.Provider + " " + discount.Model)
		if scope == "" {
			scope = "every model"
		}
		if discount.Percent.IsNegative() || hundred.Less(discount.Percent) {
			validationErrors.AddErrorf(
				"discount on %s: %s is not a percentage; give 0 to 100, such as 15 for 15%% off",
				scope,
				discount.Percent,
			)
		}
		if seenKeys[discount.getKey()] {
			validationErrors.AddErrorf("discount on %s: given twice for one date; remove one", scope)
		}
		seenKeys[discount.getKey()] = true
	}
}
