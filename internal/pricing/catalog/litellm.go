package catalog

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"tokenmargin/internal/money"
)

// liteLLMEntry is one model. It is a map because its keys encode the tier and prompt size band.
type liteLLMEntry map[string]json.RawMessage

var liteLLMComponents = map[string]Component{
	"input_cost_per_token":           ComponentInput,
	"output_cost_per_token":          ComponentOutput,
	"cache_read_input_token_cost":    ComponentCacheRead,
	"input_cost_per_token_cache_hit": ComponentCacheRead, "cache_creation_input_token_cost": ComponentCacheWrite,
	"cache_creation_input_token_cost_above_1hr": ComponentCacheWriteLong,
	"output_cost_per_reasoning_token":           ComponentReasoning,
	"input_cost_per_audio_token":                ComponentInputAudio, "input_cost_per_image_token": ComponentInputImage,
	"cache_read_input_audio_token_cost": ComponentCacheReadAudio, "output_cost_per_audio_token": ComponentOutputAudio,
	"output_cost_per_image_token": ComponentOutputImage, "input_cost_per_request": ComponentRequest,
}

var liteLLMKeyPattern = regexp.MustCompile(`^(.+?)(?:_above_(\d{1,5})k_tokens)?(?:_(batches|flex|priority))?$`)

func parseLiteLLM(data []byte) ([]Model, error) {
	var entries map[string]json.RawMessage
	if err := json.Unmarshal(data, &entries); err != nil {
		return nil, err
	}
	var collector modelCollector
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		var e liteLLMEntry
		if key == "sample_spec" || json.Unmarshal(entries[key], &e) != nil {
			continue // Not a model.
		}
		entry, region, ok := e.parseModelKey(key)
		entry.IsUndated = true
		entry.Rows = e.buildRows(entry.Provider)
		// LiteLLM also uses 0 for unknown prices.
		baseRow := findBaseRow(entry.Rows, 0)
		if ok &&
			(baseRow.Rates[ComponentInput].IsPositive() || baseRow.Rates[ComponentOutput].IsPositive()) {
			collector.addEntry(entry, region)
		}
	}
	return collector.finalizeModels(), nil
}

// parseModelKey parses a key such as gpt-5, azure/eu/gpt-5 or eu.anthropic.claude-x-v1:0.
func (e liteLLMEntry) parseModelKey(key string) (entry Model, region string, ok bool) {
	var provider string
	_ = json.Unmarshal(e["litellm_provider"], &provider) // If the field is missing, provider stays empty.
	provider = NormalizeProvider(provider)
	if prefix, modelName, found := strings.Cut(key, "/"); found && NormalizeProvider(prefix) == provider {
		key = modelName
	}
	switch prefix, modelName, isNested := strings.Cut(key, "/"); {
	case provider == providerAWS:
		entry, region = newBedrockEntry(key)
		if region == anyRegion {
			region = ""
		}
		return entry, normalizeRegion(region), !isNested // Nested keys are commitment or single-region prices.
	case provider == providerAzure && isNested:
		return Model{Provider: providerAzure, Name: modelName}, prefix, prefix == "us" || prefix == "eu"
	}
	return Model{Provider: provider, Name: key}, "", true
}

func (e liteLLMEntry) buildRows(provider string) (rows []PriceRow) {
	type tierBand struct {
		tier              string
		abovePromptTokens int64
	}
	ratesByTierBand := map[tierBand]map[Component]money.Amount{{}: {}}
	for _, key := range slices.Sorted(maps.Keys(e)) {
		if !strings.Contains(key, "cost") {
			continue
		}
		parts := liteLLMKeyPattern.FindStringSubmatch(key)
		var unitPrice money.Amount
		if parts == nil || liteLLMComponents[parts[1]] == "" || string(e[key]) == "null" ||
			unitPrice.UnmarshalJSON(e[key]) != nil {
			continue
		}
		thresholdThousands, _ := strconv.ParseInt(parts[2], 10, 64) // Empty for the base band.
		band := tierBand{tier: strings.TrimSuffix(parts[3], "es"), abovePromptTokens: thresholdThousands * 1000}
		if provider == "x-ai" && band.abovePromptTokens > 0 {
			band.abovePromptTokens-- // xAI's threshold is inclusive.
		}
		if ratesByTierBand[band] == nil {
			ratesByTierBand[band] = map[Component]money.Amount{}
		}
		component := liteLLMComponents[parts[1]]
		ratesByTierBand[band][component] = convertUnitPriceToRate(unitPrice, component)
	}
	var searchCost struct {
		Medium *money.Amount `json:"search_context_size_medium"`
	}
	if json.Unmarshal(e["search_context_cost_per_query"], &searchCost) == nil && searchCost.Medium != nil {
		ratesByTierBand[tierBand{}][ComponentWebSearch] = convertUnitPriceToRate(*searchCost.Medium, ComponentWebSearch)
	}

	// Keys are sparse. A tier's missing rates in a band default to the band's standard rates, scaled by tierInputRate
	// / standardInputRate.
	var bands []int64
	tiers := []string{""}
	for band := range ratesByTierBand {
		bands = append(bands, band.abovePromptTokens)
		if _, ok := ratesByTierBand[tierBand{tier: band.tier, abovePromptTokens: 0}][ComponentInput]; ok {
			tiers = append(tiers, band.tier)
		}
	}
	standardRow := PriceRow{Rates: map[Component]money.Amount{}}
	tiers = sortUnique(tiers)
	for _, abovePromptTokens := range sortUnique(bands) {
		standardRow.AbovePromptTokens = abovePromptTokens
		maps.Copy(standardRow.Rates, ratesByTierBand[tierBand{tier: "", abovePromptTokens: abovePromptTokens}])
		for _, tier := range tiers {
			ratio := money.One
			standardInputRate := ratesByTierBand[tierBand{}][ComponentInput]
			tierInputRate := ratesByTierBand[tierBand{tier: tier, abovePromptTokens: 0}][ComponentInput]
			if standardInputRate.IsPositive() &&
				tierInputRate.Less(standardInputRate.MulInt(100)) {
				ratio = tierInputRate.Div(standardInputRate)
			}
			row := standardRow.scaleTokenRates(ratio)
			row.Tier = tier
			maps.Copy(row.Rates, ratesByTierBand[tierBand{tier: tier, abovePromptTokens: abovePromptTokens}])
			rows = append(rows, row)
		}
	}
	return rows
}

// convertUnitPriceToRate converts a per-unit price to a rate for the component. It clamps unitPrice so that an
// out-of-range value stays invalid without overflowing.
func convertUnitPriceToRate(unitPrice money.Amount, component Component) money.Amount {
	return roundRate(money.Max(money.Min(unitPrice, maxRate), money.One.Neg()).MulInt(component.GetUnitSize()))
}
