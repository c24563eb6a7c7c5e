package tasks

import (
	"fmt"
	"math"
	"strings"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

// Significance classifies the difference B - A on one metric.
type Significance string

// A difference is WithinNoise if its interval contains 0, and Unknown if it has no interval.
const (
	Higher      Significance = "higher"
	Lower       Significance = "lower"
	WithinNoise Significance = "within_noise"
	Unknown     Significance = "unknown"
)

// Significances holds the result for each metric, over all cache states.
type Significances struct {
	Cost     Significance `json:"cost_finding"`
	PassRate Significance `json:"pass_rate_finding"`
	P95      Significance `json:"p95_finding"`
}

func (e intervalEstimate) classifyDifference() Significance {
	switch {
	case !e.hasInterval():
		return Unknown
	case e.lowerBound > 0:
		return Higher
	case e.upperBound < 0:
		return Lower
	}
	return WithinNoise
}

func (m comparisonMetrics) classifyDifferences() Significances {
	return Significances{
		Cost:     m.cost.classifyDifference(),
		PassRate: m.passRate.classifyDifference(),
		P95:      m.p95Millis.classifyDifference(),
	}
}

// formatVerdict describes differenceByCacheState in user-facing sentences.
func formatVerdict(
	currency money.Currency,
	pair comparisonPair,
	differenceByCacheState map[string]comparisonMetrics,
) string {
	overall := differenceByCacheState["all"]
	cold := differenceByCacheState["cold"]
	warm := differenceByCacheState["warm"]
	var significantPhrases, insignificantNames, unknownNames, caveats []string
	for _, metric := range []struct {
		name                      string
		overall, cold, warm       intervalEstimate
		higherFormat, lowerFormat string
		magnitudeText             string
		unpricedCount             int64
	}{
		{
			name:          "cost per passed task",
			overall:       overall.cost,
			cold:          cold.cost,
			warm:          warm.cost,
			higherFormat:  "costs %s more per passed task",
			lowerFormat:   "costs %s less per passed task",
			magnitudeText: currency.FormatAmount(overall.exactCost.Amount.Abs()),
			unpricedCount: overall.unpricedCount,
		},
		{
			name:          "pass rate",
			overall:       overall.passRate,
			cold:          cold.passRate,
			warm:          warm.passRate,
			higherFormat:  "passes %s points more often",
			lowerFormat:   "passes %s points less often",
			magnitudeText: fmt.Sprintf("%.1f", 100*math.Abs(overall.passRate.value)),
			unpricedCount: 0,
		},
		{
			name:          "p95 time",
			overall:       overall.p95Millis,
			cold:          cold.p95Millis,
			warm:          warm.p95Millis,
			higherFormat:  "is %s slower at p95",
			lowerFormat:   "is %s faster at p95",
			magnitudeText: FormatDuration(report.Number(math.Abs(overall.p95Millis.value))),
			unpricedCount: 0,
		},
	} {
		switch significance := metric.overall.classifyDifference(); significance {
		case Higher, Lower:
			significantPhrases = append(
				significantPhrases,
				fmt.Sprintf(
					map[Significance]string{Higher: metric.higherFormat, Lower: metric.lowerFormat}[significance],
					metric.magnitudeText,
				),
			)
			if metric.cold.hasInterval() && metric.warm.hasInterval() &&
				metric.cold.classifyDifference() != significance &&
				metric.warm.classifyDifference() != significance {
				caveats = append(
					caveats,
					"The difference in "+metric.name+" shows with neither a cold nor a warm cache alone, so it may come from how often the cache was warm.",
				)
			}
		case WithinNoise:
			insignificantNames = append(insignificantNames, metric.name)
		case Unknown:
			if metric.unpricedCount > 0 {
				caveats = append(
					caveats,
					fmt.Sprintf(
						"The %s cannot be judged with no price for %s. Add a price or an alias.",
						metric.name,
						report.FormatPlural(metric.unpricedCount, "call"),
					),
				)
			} else {
				unknownNames = append(unknownNames, metric.name)
			}
		}
	}
	var sentences []string
	if len(significantPhrases) > 0 {
		sentences = append(
			sentences,
			fmt.Sprintf("Against A (%s), B (%s) %s.", pair.names[0], pair.names[1], joinPhrases(significantPhrases)),
		)
	}
	if len(insignificantNames) > 0 {
		sentences = append(sentences, "The difference in "+joinPhrases(insignificantNames)+" is within noise.")
	}
	if len(unknownNames) > 0 {
		sentences = append(sentences, "There is too little data to judge "+joinPhrases(unknownNames)+".")
	}
	return strings.Join(append(sentences, caveats...), " ")
}

func joinPhrases(phrases []string) string {
	lastIndex := len(phrases) - 1
	if lastIndex == 0 {
		return phrases[0]
	}
	return strings.Join(phrases[:lastIndex], ", ") + " and " + phrases[lastIndex]
}

// FormatDuration formats millis in milliseconds below 1000, and in seconds otherwise.
func FormatDuration(millis report.Number) string {
	switch {
	case math.IsNaN(float64(millis)):
		return report.UnknownPlaceholder
	case math.Abs(float64(millis)) < 1000:
		return report.FormatCount(int64(math.Round(float64(millis)))) + " ms"
	}
	return report.FormatRounded(millis/1000) + " s"
}
