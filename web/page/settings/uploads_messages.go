package settings

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"tokenmargin/internal/app"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

// Importer messages refer to CLI flags. This file rewrites them to refer to the upload form's fields.

var suggestedMappingPattern = regexp.MustCompile(`--map (?:'(\w+)=([^']+)'|(\w+)=([^\s,]+))`)

// parseSuggestedMappings extracts the --map suggestions from the import errors. The CLI only prints them; the preview
// applies them, because it is a dry run.
func (r *uploadReview) parseSuggestedMappings() url.Values {
	options := url.Values{}
	for _, match := range suggestedMappingPattern.FindAllStringSubmatch(r.findMappableResult().Problems.Error(), -1) {
		if field, column := match[1]+match[3], match[2]+match[4]; slices.Contains(r.getColumns(), column) {
			options.Add("map", field+"="+column)
		}
	}
	return options
}

// flagReplacements are applied in order, so longer patterns come first.
var flagReplacements = []struct {
	pattern     *regexp.Regexp
	replacement string
}{
	{
		pattern:     regexp.MustCompile(`try --map .* if all rows share one`),
		replacement: "choose its column below, or fill in “or, if missing” if all rows share one",
	},
	{pattern: regexp.MustCompile(`try --map .*`), replacement: "choose their columns below"},
	{pattern: regexp.MustCompile(`--map their columns`), replacement: "choose their columns below"},
	{pattern: regexp.MustCompile(`with --map( \w+=COLUMN)?`), replacement: "under “Columns and options”"},
	{pattern: regexp.MustCompile(`--map (\w+)=`), replacement: "$1 from "},
	{pattern: regexp.MustCompile(`--set ([\w.]+)=(\w+)`), replacement: "“$1, if missing: $2”"},
	{pattern: regexp.MustCompile(`--kind (\w+)`), replacement: "“The file holds: $1”"},
	{pattern: regexp.MustCompile(`--date-order (\w+)`), replacement: "“Date order: $1”"},
	{pattern: regexp.MustCompile(`--decimal (\w+)`), replacement: "“Decimal mark: $1”"},
	{pattern: regexp.MustCompile(`--overlap stored`), replacement: "“The stored rows count”"},
	{pattern: regexp.MustCompile(`--overlap new( \(this file\))?`), replacement: "“This file's rows count”"},
	{pattern: regexp.MustCompile(`--overlap both`), replacement: "“Both count”"},
	{
		pattern:     regexp.MustCompile(`--input-includes-cache=true (or|and) \S*false`),
		replacement: "“Input includes the cache: Yes” $1 “No”",
	},
}

func replaceFlagsWithFormLabels(message string) string {
	for _, rule := range flagReplacements {
		message = rule.pattern.ReplaceAllString(message, rule.replacement)
	}
	return message
}

var lineNumberPattern = regexp.MustCompile(`^line \d+: `)

// formatUploadErrors returns a file's errors without the file name prefix. Consecutive errors that differ only in line
// number are reduced to the first.
func formatUploadErrors(result *app.ImportResult) (userErrors usererror.List) {
	for _, text := range result.Problems {
		userErrors = append(userErrors, replaceFlagsWithFormLabels(strings.TrimPrefix(text, result.Name+": ")))
	}
	return slices.CompactFunc(userErrors, func(a, b string) bool {
		return lineNumberPattern.ReplaceAllString(a, "") == lineNumberPattern.ReplaceAllString(b, "")
	})
}

func formatUploadRejections(rows []store.Rejection) []store.Rejection {
	rows = slices.Clone(rows)
	for i := range rows {
		rows[i].Reason = replaceFlagsWithFormLabels(rows[i].Reason)
	}
	return rows
}
