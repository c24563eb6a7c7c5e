package conversation

import (
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"tokenmargin/internal/usererror"
)

// defaultThresholds lists the history sizes, in tokens, that are compared by default.
var defaultThresholds = []int64{2000, 4000, 8000, 16_000, 32_000, 64_000, 128_000}

// Options holds the compact_at and summary_tokens parameters. Each is 0 if unset.
type Options struct{ CompactAt, SummaryTokens int64 }

var tokenCountPattern = regexp.MustCompile(`^(\d{1,9}|\d{1,3}(,\d{3}){1,2})$`)

// ParseOptions parses and validates compact_at and summary_tokens.
func ParseOptions(query url.Values) (Options, error) {
	var validationErrors usererror.List
	parseTokenCount := func(name, example string) (tokenCount int64) {
		text := strings.TrimSpace(query.Get(name))
		if tokenCountPattern.MatchString(text) {
			tokenCount, _ = strconv.ParseInt(strings.ReplaceAll(text, ",", ""), 10, 64)
		}
		if text != "" && tokenCount == 0 {
			validationErrors.AddErrorf(
				"%s is %q; give a whole number of tokens from 1 to 999,999,999, such as %s",
				name,
				text,
				example,
			)
		}
		return tokenCount
	}
	options := Options{
		CompactAt:     parseTokenCount("compact_at", "32000"),
		SummaryTokens: parseTokenCount("summary_tokens", "2000"),
	}
	if len(validationErrors) == 0 && options.CompactAt > 0 {
		_, err := NewPolicy(options.CompactAt, options.SummaryTokens)
		validationErrors.AddError(err)
	}
	return options, validationErrors.ToError()
}

// listPolicies returns the policy for CompactAt and, if includeDefaults is set, those for defaultThresholds, sorted by
// threshold.
func (o Options) listPolicies(includeDefaults bool) (policies []Policy) {
	thresholds := []int64{o.CompactAt}
	if includeDefaults {
		thresholds = append(thresholds, defaultThresholds...)
	}
	slices.Sort(thresholds)
	for _, thresholdTokens := range slices.Compact(thresholds) {
		if policy, err := NewPolicy(thresholdTokens, o.SummaryTokens); err == nil {
			policies = append(policies, policy)
		}
	}
	return policies
}
