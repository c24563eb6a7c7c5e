package catalog

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// supplementModels adds providers' published pricing rules that the public catalogs omit. It never overwrites a rate
// from a catalog.
func supplementModels(models []Model) []Model {
	models = append(models, buildMissingVertexModels(models)...)
	for i := range models {
		model := &models[i]
		model.AlternateNames = append(model.AlternateNames, extraNames[model.Provider+"/"+model.Name]...)
		claudeVersion := parseVersion(claudeVersionPattern, model.Name)
		gptVersion := parseVersion(gptVersionPattern, model.Name)
		switch model.Provider {
		case providerAnthropic:
			if strings.Contains(model.Name, "opus") && claudeVersion >= 408 {
				model.addTier("fast", "2")
			} else if strings.Contains(model.Name, "opus") && claudeVersion >= 406 {
				model.addTier("fast", "6")
			}
			if claudeVersion >= 406 {
				model.addRegion("us")
			}
		case providerOpenAI:
			if gptVersion >= 506 {
				model.addLongCacheWriteRate()
				model.addTier("ultrafast", "6")
			}
			if gptVersion >= 504 { // Released from 2026-03-05.
				model.addRegion(anyRegion)
			}
		case providerGoogle:
			if strings.HasPrefix(model.Name, "gemini-") {
				model.addTier("flex", "0.5")
			}
			if claudeVersion >= 405 {
				model.addRegion(anyRegion)
			}
		case providerAWS:
			if strings.HasPrefix(model.Name, "claude-sonnet-4-5") {
				model.addLongPromptBand()
			}
			if claudeVersion >= 405 {
				model.addRegion(anyRegion)
			}
		case providerDeepSeek:
			model.addPeakPricingHistory()
		}
	}
	return models
}

// extraNames are model names that genai-prices matches only by substring.
var extraNames = map[string][]string{
	"anthropic/claude-2":            {"claude-2-0", "claude-2-1"},
	"deepseek/deepseek-chat":        {"deepseek-chat-v3"},
	"google/gemini-2.0-flash":       {"gemini-2-0-flash*"},
	"google/gemini-3.1-pro-preview": {"gemini-3-1-pro-preview-customtools"},
	"openai/moderation":             {"omni-moderation", "text-moderation", "text-moderation-stable"},
}

var (
	claudeVersionPattern = regexp.MustCompile(`^claude-[a-z]+-(\d\d?)(?:[-.](\d\d?))?(?:$|[-@])`)
	gptVersionPattern    = regexp.MustCompile(`^gpt-(\d)(?:\.(\d\d?))?(?:$|-)`)
)

// parseVersion returns major*100 + minor, such as 405 for 4.5, or 0 if name does not match pattern.
func parseVersion(pattern *regexp.Regexp, name string) int {
	parts := pattern.FindStringSubmatch(name)
	if parts == nil {
		return 0
	}
	major, _ := strconv.Atoi(parts[1])
	minor, _ := strconv.Atoi(parts[2]) // An empty minor version parses as 0.
	return major*100 + minor
}

// buildMissingVertexModels returns Google listings for Anthropic models of version 4.5 or later that lack one. They
// have the same global rates but different regional rates.
func buildMissingVertexModels(models []Model) (missingModels []Model) {
	for _, model := range models {
		if model.Provider != providerAnthropic || model.IsUndated ||
			parseVersion(claudeVersionPattern, model.Name) < 405 ||
			slices.ContainsFunc(models, func(candidate Model) bool {
				return candidate.Provider == providerGoogle && candidate.Name == model.Name
			}) {
			continue
		}
		rows, _ := removeMatching(model.Rows, func(priceRow PriceRow) bool { return priceRow.Region != "" })
		missingModels = append(missingModels, Model{
			Provider:       providerGoogle,
			Name:           model.Name,
			AlternateNames: slices.Clone(model.AlternateNames),
			Rows:           rows,
		})
	}
	return missingModels
}

func (m *Model) addTier(tier, factor string) {
	if slices.ContainsFunc(m.Rows, func(priceRow PriceRow) bool { return priceRow.Tier == tier }) {
		return
	}
	for _, priceRow := range m.Rows {
		if priceRow.Tier == "" {
			priceRow.Tier = tier
			m.Rows = append(m.Rows, priceRow.scaleTokenRates(money.MustParse(factor)))
		}
	}
}

// addRegion adds rows for region with a 10% surcharge on every tier.
func (m *Model) addRegion(region string) {
	if slices.ContainsFunc(m.Rows, func(priceRow PriceRow) bool { return priceRow.Region == region }) {
		return
	}
	for _, priceRow := range m.Rows {
		if priceRow.Region == "" {
			priceRow.Region = region
			m.Rows = append(m.Rows, priceRow.scaleTokenRates(money.MustParse("1.1")))
		}
	}
}

// addLongCacheWriteRate prices OpenAI's 12-hour cache writes at 2.5 times the input rate.
func (m *Model) addLongCacheWriteRate() {
	for _, priceRow := range m.Rows {
		_, hasWriteRate := priceRow.Rates[ComponentCacheWrite]
		if _, hasLongWriteRate := priceRow.Rates[ComponentCacheWriteLong]; hasWriteRate && !hasLongWriteRate {
			priceRow.Rates[ComponentCacheWriteLong] = roundRate(priceRow.Rates[ComponentInput].MulRatio(5, 2))
		}
	}
}

// addLongPromptBand adds a band above 200,000 tokens with 2x input and cache rates and 1.5x output rate.
func (m *Model) addLongPromptBand() {
	if slices.ContainsFunc(m.Rows, func(priceRow PriceRow) bool { return priceRow.AbovePromptTokens > 0 }) {
		return
	}
	for _, priceRow := range m.Rows {
		longPromptRow := priceRow.scaleTokenRates(money.NewFromInt(2))
		longPromptRow.AbovePromptTokens = 200_000
		longPromptRow.Rates[ComponentOutput] = roundRate(priceRow.Rates[ComponentOutput].MulRatio(3, 2))
		m.Rows = append(m.Rows, longPromptRow)
	}
}

var (
	peakWindows          = []TimeWindow{{From: 1 * 60, Until: 4 * 60}, {From: 6 * 60, Until: 10 * 60}}
	peakPricingStart     = calendar.NewDay(2026, time.August, 17)
	weekdayOnlyPeakStart = calendar.NewDay(2026, time.August, 23)
)

// addPeakPricingHistory adds the history of DeepSeek's 2x peak windows: every day from 17 August 2026, and weekdays
// only from 23 August.
func (m *Model) addPeakPricingHistory() {
	if !slices.ContainsFunc(m.Rows, func(priceRow PriceRow) bool { return priceRow.TimeWindow == peakWindows[0] }) {
		return
	}
	for _, priceRow := range m.Rows {
		hasPeakPricing := priceRow.Tier == "" && priceRow.EffectiveFrom >= peakPricingStart
		if hasPeakPricing &&
			!slices.ContainsFunc(
				findPriceList(m.Rows, "", "", priceRow.EffectiveFrom),
				func(priceRow PriceRow) bool { return !priceRow.TimeWindow.IsZero() },
			) {
			for _, priceRow.TimeWindow = range peakWindows {
				m.Rows = append(m.Rows, priceRow.scaleTokenRates(money.NewFromInt(2)))
			}
		}
	}
	for _, priceRow := range findPriceList(m.Rows, "", "", weekdayOnlyPeakStart) {
		if priceRow.EffectiveFrom >= peakPricingStart && priceRow.EffectiveFrom < weekdayOnlyPeakStart {
			priceRow.EffectiveFrom = weekdayOnlyPeakStart
			m.Rows = append(m.Rows, priceRow)
		}
	}
	for i, priceRow := range m.Rows {
		// A model without any effective date was released after weekdayOnlyPeakStart.
		m.Rows[i].TimeWindow.IsWeekdaysOnly = !priceRow.TimeWindow.IsZero() &&
			(priceRow.EffectiveFrom == 0 || priceRow.EffectiveFrom >= weekdayOnlyPeakStart)
	}
}
