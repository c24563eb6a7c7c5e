package catalog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// JSON schema of pydantic/genai-prices.
type (
	genaiProvider struct {
		ID     string       `json:"id"`
		Models []genaiModel `json:"models"`
	}
	genaiModel struct {
		ID       string       `json:"id"`
		Match    genaiMatch   `json:"match"`
		Prices   genaiHistory `json:"prices"`
		Variants []genaiEntry `json:"price_variants"`
	}
	genaiMatch struct {
		Equals     string       `json:"equals"`
		StartsWith string       `json:"starts_with"`
		EndsWith   string       `json:"ends_with"`
		Contains   string       `json:"contains"`
		Or         []genaiMatch `json:"or"`
		And        []genaiMatch `json:"and"`
	}
	genaiHistory []genaiEntry
	genaiEntry   struct {
		Condition struct {
			Tier       string `json:"service_tier"`
			Processing string `json:"processing"`
		} `json:"when"`
		Constraint struct {
			StartDate calendar.Day `json:"start_date"`
			StartTime string       `json:"start_time"`
			EndTime   string       `json:"end_time"`
		} `json:"constraint"`
		Prices map[string]genaiRate `json:"prices"`
	}
	genaiRate struct {
		Base  money.Amount `json:"base"`
		Tiers []struct {
			Start int64        `json:"start"`
			Price money.Amount `json:"price"`
		} `json:"tiers"`
	}
)

// UnmarshalJSON accepts an array of entries or the prices object of a single entry.
func (h *genaiHistory) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("[")) {
		return json.Unmarshal(data, (*[]genaiEntry)(h))
	}
	*h = make(genaiHistory, 1)
	return json.Unmarshal(data, &(*h)[0].Prices)
}

// UnmarshalJSON accepts a number or an object with a base price and prompt size tiers.
func (r *genaiRate) UnmarshalJSON(data []byte) error {
	type rawRate genaiRate
	if bytes.HasPrefix(data, []byte("{")) {
		return json.Unmarshal(data, (*rawRate)(r))
	}
	return r.Base.UnmarshalJSON(data)
}

var genaiComponents = map[string]Component{
	"input_mtok":            ComponentInput,
	"output_mtok":           ComponentOutput,
	"cache_read_mtok":       ComponentCacheRead,
	"cache_write_mtok":      ComponentCacheWrite,
	"cache_write_1h_mtok":   ComponentCacheWriteLong,
	"cache_write_12h_mtok":  ComponentCacheWriteLong,
	"output_reasoning_mtok": ComponentReasoning,
	"input_audio_mtok":      ComponentInputAudio,
	"input_image_mtok":      ComponentInputImage,
	"input_video_mtok":      ComponentInputVideo,
	"cache_audio_read_mtok": ComponentCacheReadAudio, "cache_image_read_mtok": ComponentCacheReadImage,
	"output_audio_mtok": ComponentOutputAudio, "output_image_mtok": ComponentOutputImage,
	"web_searches_kcount":     ComponentWebSearch,
	"storage_searches_kcount": ComponentFileSearch,
	"requests_kcount":         ComponentRequest,
}

func parseGenAI(data []byte) ([]Model, error) {
	var providers []genaiProvider
	if err := json.Unmarshal(data, &providers); err != nil {
		return nil, err
	}
	var collector modelCollector
	for _, provider := range providers {
		for _, model := range provider.Models {
			entry := Model{
				Provider:       NormalizeProvider(provider.ID),
				Name:           model.ID,
				AlternateNames: model.Match.buildNameKeys(),
			}
			region := ""
			// Its match rules only enumerate prefixes and versions, which parseModelName handles.
			if entry.Provider == providerAWS {
				entry, _ = newBedrockEntry(model.ID)
				if strings.HasPrefix(model.ID, anyRegion+".") {
					region = anyRegion
				}
			}
			rows, err := model.Prices.buildStandardRows()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", model.ID, err)
			}
			entry.Rows = slices.Concat(rows, buildTierRows(rows, model.Variants))
			collector.addEntry(entry, region)
		}
	}
	return collector.finalizeModels(), nil
}

// buildNameKeys converts a match rule to name keys. A prefix or substring rule matches only release suffixes, not
// arbitrary text. Regular expression rules are ignored, since they only match dates.
func (m genaiMatch) buildNameKeys() (keys []string) {
	for _, exactName := range []string{m.Equals, m.EndsWith} {
		if exactName != "" {
			keys = append(keys, normalizeName(exactName))
		}
	}
	for _, partialName := range []string{m.StartsWith, m.Contains} {
		if stem := strings.TrimRight(normalizeName(partialName), "-"); stem != "" {
			keys = append(keys, stem, stem+"*")
		}
	}
	for _, subRule := range slices.Concat(m.Or, m.And) {
		keys = append(keys, subRule.buildNameKeys()...)
	}
	return keys
}

// buildStandardRows returns the rows of the standard tier. An entry has a start date or a time window but not both; a
// time window applies to the latest price list.
func (h genaiHistory) buildStandardRows() (rows []PriceRow, err error) {
	var latestStartDay calendar.Day
	for _, entry := range h {
		latestStartDay = max(latestStartDay, entry.Constraint.StartDate)
	}
	for _, entry := range h {
		row := PriceRow{EffectiveFrom: entry.Constraint.StartDate}
		if entry.Constraint.StartTime != "" {
			row.EffectiveFrom = latestStartDay
			row.TimeWindow.From, err = parseMinuteOfDay(entry.Constraint.StartTime)
			if err != nil {
				return nil, err
			}
			row.TimeWindow.Until, err = parseMinuteOfDay(entry.Constraint.EndTime)
			if err != nil {
				return nil, err
			}
		}
		for _, promptTokenThreshold := range entry.listPromptBands() {
			row.AbovePromptTokens = promptTokenThreshold
			row.Rates = entry.getBandRates(promptTokenThreshold)
			if entry.Prices != nil && len(entry.Prices) == 0 { // An empty prices object means that the model is free.
				row.Rates = map[Component]money.Amount{ComponentInput: money.Zero, ComponentOutput: money.Zero}
			}
			rows = append(rows, row)
		}
	}
	return rows, nil
}

func parseMinuteOfDay(timeText string) (int, error) {
	timestamp, err := time.Parse("15:04:05Z07:00", timeText)
	if err != nil {
		return 0, fmt.Errorf("%q is not a time such as 16:30:00Z", timeText)
	}
	return timestamp.UTC().Hour()*60 + timestamp.UTC().Minute(), nil
}

func (e genaiEntry) listPromptBands() []int64 {
	bands := []int64{0}
	for _, rate := range e.Prices {
		for _, tier := range rate.Tiers {
			bands = append(bands, tier.Start)
		}
	}
	return sortUnique(bands)
}

func (e genaiEntry) getBandRates(promptTokenThreshold int64) map[Component]money.Amount {
	rates := map[Component]money.Amount{}
	for key, rate := range e.Prices {
		component, isSupported := genaiComponents[key]
		if !isSupported {
			continue
		}
		price := rate.Base
		start := int64(0)
		for _, tier := range rate.Tiers {
			if start <= tier.Start && tier.Start <= promptTokenThreshold {
				price = tier.Price
				start = tier.Start
			}
		}
		rates[component] = roundRate(price)
	}
	return rates
}

// tierRecordingCutoff is the last day of the month in which genai-prices began to record tiers. A start date up to
// this day is the date of recording, not the effective date.
var tierRecordingCutoff = calendar.NewDay(2026, time.October, 31)

// buildTierRows returns a price list per tier and date. A variant's missing rates default to the standard rates, and
// its rates keep their ratio to the standard rates when those change.
func buildTierRows(standardRows []PriceRow, variants []genaiEntry) (rows []PriceRow) {
	variantsByTier := map[string][]genaiEntry{}
	for _, variant := range variants {
		if tier := normalizeTier(cmp.Or(variant.Condition.Processing, variant.Condition.Tier)); tier != "" {
			variantsByTier[tier] = append(variantsByTier[tier], variant)
		}
	}
	for _, tier := range slices.Sorted(maps.Keys(variantsByTier)) {
		entries := variantsByTier[tier]
		slices.SortStableFunc(entries, func(a, b genaiEntry) int {
			return cmp.Compare(a.Constraint.StartDate, b.Constraint.StartDate)
		})
		for i, variant := range entries {
			from := variant.Constraint.StartDate
			until := calendar.MaxDay
			if i == 0 && from <= tierRecordingCutoff {
				from = 0
			}
			if i+1 < len(entries) {
				until = entries[i+1].Constraint.StartDate
			}
			days := []calendar.Day{from}
			for _, priceRow := range standardRows {
				days = append(days, max(from, priceRow.EffectiveFrom))
			}
			for _, day := range sortUnique(days) {
				if day < until {
					rows = append(rows, variant.buildTierPriceList(day, tier, standardRows)...)
				}
			}
		}
	}
	return rows
}

func (e genaiEntry) buildTierPriceList(day calendar.Day, tier string, standardRows []PriceRow) (rows []PriceRow) {
	currentList := findPriceList(standardRows, "", "", day)
	referenceList := findPriceList(standardRows, "", "", e.Constraint.StartDate)
	bands := e.listPromptBands()
	for _, priceRow := range currentList {
		bands = append(bands, priceRow.AbovePromptTokens)
	}
	for _, promptTokenThreshold := range sortUnique(bands) {
		conditions := rateConditions{minute: -1, promptTokens: promptTokenThreshold + 1}
		currentRow, ok := findPriceRow(currentList, conditions)
		if !ok {
			continue
		}
		referenceRow, _ := findPriceRow(referenceList, conditions)
		rates := maps.Clone(currentRow.Rates)
		for component, rate := range e.getBandRates(promptTokenThreshold) {
			referenceRate := referenceRow.Rates[component]
			currentRate := currentRow.Rates[component]
			if referenceRate != currentRate &&
				referenceRate.IsPositive() &&
				currentRate.IsPositive() {
				rate = roundRate(rate.Mul(currentRate).Div(referenceRate))
			}
			rates[component] = rate
		}
		rows = append(rows, PriceRow{
			Tier:              tier,
			EffectiveFrom:     day,
			AbovePromptTokens: promptTokenThreshold,
			Rates:             rates,
		})
	}
	return rows
}
