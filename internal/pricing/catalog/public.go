package catalog

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

var (
	genaiHeaderPattern = regexp.MustCompile(
		`(?s)^\[\s*\{.*"(api_pattern|pricing_urls|model_match)"\s*:|^\[\s*\{.*"models"\s*:\s*\[.*"(match|prices)"\s*:`,
	)
	liteLLMHeaderPattern = regexp.MustCompile(
		`^\{\s*"[^"]+"\s*:\s*\{[^{}]*"(litellm_provider|input_cost_per_token)"\s*:`,
	)
)

func trimBOMAndSpace(data []byte) []byte {
	return bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\xef\xbb\xbf")))
}

// IsPublicCatalog reports whether prefix, the first few kilobytes of a file, belongs to a genai-prices or LiteLLM
// catalog.
func IsPublicCatalog(prefix []byte) bool {
	prefix = trimBOMAndSpace(prefix)
	return genaiHeaderPattern.Match(prefix) || liteLLMHeaderPattern.Match(prefix)
}

// ParsePublicCatalog parses a genai-prices or LiteLLM catalog dated asOf. It skips models without a usable token
// price, so that they remain unpriced.
func ParsePublicCatalog(data []byte, asOf calendar.Day) ([]Model, error) {
	parse := parseLiteLLM
	format := "LiteLLM"
	data = trimBOMAndSpace(data)
	if bytes.HasPrefix(data, []byte("[")) {
		parse = parseGenAI
		format = "genai-prices"
	}
	models, err := parse(data)
	if err != nil {
		return nil, usererror.Newf("not a readable %s catalog: %v; download the whole file again", format, err)
	}
	models = slices.DeleteFunc(models, func(model Model) bool {
		return len(model.Rows) == 0 || slices.ContainsFunc(model.Rows, func(priceRow PriceRow) bool {
			return !priceRow.isUsable()
		})
	})
	if len(models) == 0 {
		return nil, usererror.Newf(
			"the file has no token prices; expected genai-prices' data.json or LiteLLM's model_prices_and_context_window.json",
		)
	}
	if isOlderThanBundle(models) {
		asOf = min(asOf, GetBundledDate()-1)
	}
	models = supplementModels(models)
	for i := range models {
		model := &models[i]
		model.AsOf = asOf
		model.AlternateNames = slices.DeleteFunc(sortUnique(model.AlternateNames), func(key string) bool {
			return key == normalizeName(model.Name)
		})
		if len(model.AlternateNames) == 0 {
			model.AlternateNames = nil
		}
		if model.IsUndated {
			for j := range model.Rows {
				model.Rows[j].EffectiveFrom = asOf
			}
		}
		slices.SortStableFunc(model.Rows, compareRows)
	}
	slices.SortStableFunc(models, func(a, b Model) int {
		return cmp.Or(cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.Name, b.Name))
	})
	return models, nil
}

// isUsable returns false for an out-of-range rate such as the placeholder -1, and for a row without an input token
// rate, such as one priced per hour or page.
func (r PriceRow) isUsable() bool {
	for _, rate := range r.Rates {
		if rate.IsNegative() || maxRate.Less(rate) {
			return false
		}
	}
	_, ok := r.Rates[ComponentInput]
	return ok
}

// newestBundledModels are among the last models released before the date of the bundled catalog.
var newestBundledModels = []string{"claude-haiku-5-5", "claude-sonnet-5-5", "gpt-6.1-sol"}

// isOlderThanBundle reports whether models is a full catalog without any of newestBundledModels. This heuristic is
// needed because neither format has a creation date.
func isOlderThanBundle(models []Model) bool {
	const minFullCatalogSize = 300
	return len(models) >= minFullCatalogSize && !slices.ContainsFunc(models, func(model Model) bool {
		return slices.Contains(newestBundledModels, model.Name)
	})
}

// modelCollector groups a catalog's entries into models. Both formats have a separate entry for each region of a
// model.
type modelCollector struct {
	models     []Model
	indexByKey map[[2]string]int
}

// addEntry adds entry's rows for region. The first entry for a model and region takes precedence.
func (c *modelCollector) addEntry(entry Model, region string) {
	id := [2]string{entry.Provider, normalizeName(entry.Name)}
	i, exists := c.indexByKey[id]
	if !exists {
		if c.indexByKey == nil {
			c.indexByKey = map[[2]string]int{}
		}
		i = len(c.models)
		c.indexByKey[id] = len(c.models)
		c.models = append(c.models, Model{Provider: entry.Provider, Name: entry.Name, IsUndated: entry.IsUndated})
	}
	model := &c.models[i]
	model.AlternateNames = append(model.AlternateNames, entry.AlternateNames...)
	if findPriceList(model.Rows, "", region, calendar.MaxDay) != nil {
		return
	}
	for _, priceRow := range entry.Rows {
		priceRow.Region = region
		model.Rows = append(model.Rows, priceRow)
	}
}

// finalizeModels returns the models. If a model has no global price list, its first region becomes the global one.
func (c *modelCollector) finalizeModels() []Model {
	for _, model := range c.models {
		if len(model.Rows) == 0 || findPriceList(model.Rows, "", "", calendar.MaxDay) != nil {
			continue
		}
		firstRegion := model.Rows[0].Region
		for i := range model.Rows {
			if model.Rows[i].Region == firstRegion {
				model.Rows[i].Region = ""
			}
		}
	}
	return c.models
}

// newBedrockEntry returns a Model with the vendor's name for a Bedrock ID, and the ID's geography.
func newBedrockEntry(id string) (entry Model, geography string) {
	geography, name, _ := splitBedrockID(id)
	name = trimBedrockVersion(name)
	return Model{
		Provider:       providerAWS,
		Name:           name,
		AlternateNames: []string{dateSuffixPattern.ReplaceAllString(normalizeName(name), "")},
	}, geography
}

// roundRate rounds rate to rateDecimals, removing the floating-point error in generated catalogs.
func roundRate(rate money.Amount) money.Amount { return rate.Round(rateDecimals) }
