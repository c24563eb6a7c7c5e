package ingest

import (
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"

	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/schema"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usererror"
)

// GetSkipReason returns the reason and true if err wraps a schema.SkippableError.
func GetSkipReason(err error) (reason string, isSkippable bool) {
	skippable, isSkippable := errors.AsType[schema.SkippableError](err)
	return skippable.Reason, isSkippable
}

var nonDataFilePattern = regexp.MustCompile(
	`(?i)^(readme|licen[cs]e|changelog|notice)(\.txt)?$|\.(md|rst|html?|pdf|docx?|png|jpe?g|gif|svg)$`,
)

// CheckImportable returns a schema.SkippableError for a scenario, or for a non-data file in a directory or archive, and
// otherwise nil.
func (i *Input) CheckImportable() error {
	switch {
	case i.IsInCollection && nonDataFilePattern.MatchString(path.Base(i.Name)):
		return schema.SkippableError{
			Err:    usererror.Newf("%s is not a data file", i.Name),
			Reason: "it is not a data file",
		}
	case i.Kind == KindScenario:
		return schema.SkippableError{
			Err: usererror.Newf(
				"%s is a scenario, which changes nothing that is stored: run it with tokenmargin simulate, "+
					"or give --kind plans if it holds your real plans",
				i.Name,
			),
			Reason: "it is a scenario, for tokenmargin simulate",
		}
	}
	return nil
}

// scenarioKeys are the top-level scenario keys that are not valid in a plans file.
var (
	scenarioKeys = []string{
		"name",
		"moves",
		"retire",
		"grandfather_before",
		"levers",
		"provider_prices",
		"swaps",
		"usage_growth_percent",
		"assume",
		"exact",
	}
	topLevelKeyPattern      = regexp.MustCompile(`(?m)^["']?(\w+)["']?\s*:`)
	scenarioFileNamePattern = regexp.MustCompile(`(?i)scenario|what.?if`)
)

// isScenario reports whether the input is a scenario. keys are the top-level keys of a JSON document, or nil for YAML.
func (i *Input) isScenario(keys []string, hasPlans bool) bool {
	if keys == nil {
		for _, match := range topLevelKeyPattern.FindAllSubmatch(i.source.GetDetectionPrefix(), -1) {
			keys = append(keys, strings.ToLower(string(match[1])))
		}
	}
	isScenarioKey := func(key string) bool { return slices.Contains(scenarioKeys, key) }
	if hasPlans {
		// A scenario that only replaces plans has the same keys as a plans file, so only the file name distinguishes
		// it.
		return slices.ContainsFunc(keys, isScenarioKey) || scenarioFileNamePattern.MatchString(path.Base(i.Name))
	}
	return slices.ContainsFunc(keys, func(key string) bool { return isScenarioKey(key) && key != "name" }) &&
		!slices.ContainsFunc(keys, func(key string) bool { return !isScenarioKey(key) })
}

// isBlank reports whether the input contains only whitespace.
func (i *Input) isBlank() bool {
	return i.IsSmall() && strings.TrimSpace(value.ViewAsString(i.source.File.Head)) == ""
}

// lacksUsageKeywords reports whether the input is text whose prefix does not match usageKeywordPattern, in which case
// skipping it loses no usage.
func (i *Input) lacksUsageKeywords() bool {
	return i.source.File.IsText() && !usageKeywordPattern.Match(i.source.GetDetectionPrefix())
}

var usageKeywordPattern = regexp.MustCompile(`(?i)token|model|usage|cost|spend|prompt|input|customer|plan`)

// markSkippable wraps err in a schema.SkippableError if the file shows no evidence of usage data. reachedEOF is true if the
// file was read completely.
func (i *Input) markSkippable(err error, result Result, reachedEOF bool) error {
	switch {
	case !usererror.IsUserError(err) || result.RecordCount > 0:
	case i.isBlank():
		return schema.SkippableError{Err: err, Reason: "it is empty"}
	case reachedEOF && result.RejectedCount == 0 && i.hasColumn("bookmarked"):
		return schema.SkippableError{
			Err:    err,
			Reason: "it holds Langfuse traces, which name users only in one zip with their observations",
		}
	case reachedEOF && result.RejectedCount == 0,
		i.lacksUsageKeywords() && !slices.ContainsFunc(result.Columns, normalize.IsCountColumn):
		return schema.SkippableError{Err: err, Reason: "it holds no usage"}
	}
	return err
}
