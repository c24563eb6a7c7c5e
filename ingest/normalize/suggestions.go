package normalize

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// CheckUnmatchedRules returns an error for each --map rule whose column appeared in no row.
func (b *Binder) CheckUnmatchedRules() usererror.List {
	var userErrors usererror.List
	for i, rule := range b.mapping.pathRules {
		if rule.text != "" && i < 64 && b.matchedRuleBits&(1<<i) == 0 {
			userErrors.AddErrorf("--map %s=%s: no record has such a column", rule.name, rule.text)
		}
	}
	return userErrors
}

// CheckRequiredFields returns an error, with a suggested flag, for each required field that no row supplied.
func (b *Binder) CheckRequiredFields(columns []string, requiresTimestamp bool) usererror.List {
	seenFields := b.seenFields
	for _, rule := range b.mapping.defaultRules {
		seenFields |= 1 << rule.field
	}
	var userErrors usererror.List
	if !seenFields.HasField(usage.Model) {
		userErrors.AddErrorf(
			"no column gives the model: try %s, or --set model=NAME if all rows share one",
			suggestMapFlag("model", columns, isModelName),
		)
	}
	if requiresTimestamp && !seenFields.HasField(usage.Timestamp) && !seenFields.HasField(SlotDate) {
		userErrors.AddErrorf(
			"no column gives the time: try %s, or --set timestamp=2026-03-31 if all rows share one",
			suggestMapFlag("timestamp", columns, isTimestampName),
		)
	}
	countColumns := slices.DeleteFunc(slices.Clone(columns), func(name string) bool { return !isCountName(name) })
	var flags []string
	if seenFields&inputSlots == 0 {
		flags = append(flags, suggestMapFlag("input_tokens", countColumns, isInputName))
	}
	if seenFields&outputSlots == 0 {
		flags = append(flags, suggestMapFlag("output_tokens", countColumns, isOutputName))
	}
	if len(flags) == 2 && (seenFields&costSlots == 0 || len(countColumns) > 0) ||
		len(flags) == 1 && slices.ContainsFunc(countColumns, b.isUnread) {
		userErrors.AddErrorf(
			"token counts are missing: try %s",
			strings.Join(append(flags, suggestCacheFlags(countColumns, seenFields)...), " "),
		)
	}
	return userErrors
}

func (b *Binder) isUnread(name string) bool { return b.classifyColumn(name).isUnread }

// HasSeenUsage reports whether any row or --set value supplied a count or a cost.
func (b *Binder) HasSeenUsage() bool {
	return b.seenFields&(countSlots|costSlots) != 0 ||
		slices.ContainsFunc(b.mapping.defaultRules, func(rule mappingRule) bool {
			return (countSlots | costSlots).HasField(rule.field)
		})
}

// suggestCacheFlags returns --map flags for unread cached token columns. Without them, the counts would not add up to
// total_tokens, or rows would be priced as uncached.
func suggestCacheFlags(countColumns []string, seenFields usage.FieldSet) (flags []string) {
	for _, cacheField := range []struct {
		field   usage.Field
		isMatch func(words string) bool
	}{
		{field: usage.CacheReadTokens, isMatch: isCacheReadName},
		{field: usage.CacheWriteTokens, isMatch: isCacheWriteName},
	} {
		name := findBestColumn(countColumns, cacheField.isMatch)
		if name != "" &&
			seenFields&GetEquivalentFields(cacheField.field) == 0 {
			flags = append(flags, formatMapFlag(GetFieldName(cacheField.field), name))
		}
	}
	return flags
}

// findBestColumn returns the last unrecognized column that satisfies isMatch, or "". A name that contains "tok" takes
// precedence, since other columns may contain prompt text.
func findBestColumn(columns []string, isMatch func(words string) bool) (bestColumn string) {
	for _, name := range columns {
		words := splitNameIntoWords(name)
		if isMatch(words) && !IsKnownColumn(name) &&
			(strings.Contains(words, "tok") || !strings.Contains(splitNameIntoWords(bestColumn), "tok")) {
			bestColumn = name
		}
	}
	return bestColumn
}

func suggestMapFlag(field string, columns []string, isMatch func(words string) bool) string {
	return formatMapFlag(field, cmp.Or(findBestColumn(columns, isMatch), "COLUMN"))
}

func formatMapFlag(field, column string) string {
	if strings.ContainsAny(column, " ()/&") {
		return fmt.Sprintf("--map '%s=%s'", field, column)
	}
	return "--map " + field + "=" + column
}
