package normalize

import (
	"maps"
	"slices"
	"strings"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// Mapping contains the --map and --set rules for usage records.
type Mapping struct {
	pathRules, defaultRules []mappingRule
	// mappedFields are the fields targeted by --map, which are not bound by column name.
	mappedFields usage.FieldSet
}

type mappingRule struct {
	name         string // The field name as given in the flag.
	field        usage.Field
	tagName      string  // Non-empty for tags.NAME.
	text         string  // The path for --map, or the value for --set.
	sourceColumn *column // The source column of the rule's values.
}

// constantColumn is the source column of --set values.
var constantColumn = new(column)

// NewMapping builds a Mapping from the --map and --set flags, and validates their field names.
func NewMapping(pathByField, defaultByField map[string]string) (*Mapping, error) {
	var userErrors usererror.List
	mapping := &Mapping{
		pathRules:    parseRules("--map", pathByField, &userErrors),
		defaultRules: parseRules("--set", defaultByField, &userErrors),
	}
	for i, rule := range mapping.pathRules {
		mapping.pathRules[i].sourceColumn = &column{
			name:         rule.text,
			isUTC:        IsUTCColumn(rule.text),
			isResponseID: IsResponseIDColumn(rule.text),
		}
		if rule.tagName == "" {
			mapping.mappedFields |= GetEquivalentFields(rule.field)
		}
	}
	return mapping, userErrors.ToError()
}

// GetEquivalentFields returns the fields and slots that represent the same quantity as the given field, including
// itself.
func GetEquivalentFields(field usage.Field) usage.FieldSet {
	for _, equivalentFields := range []usage.FieldSet{
		inputSlots,
		1<<usage.CacheWriteTokens | 1<<SlotTotalCacheWriteTokens,
	} {
		if equivalentFields.HasField(field) {
			return equivalentFields
		}
	}
	return 1 << field
}

func parseRules(flag string, valueByName map[string]string, userErrors *usererror.List) []mappingRule {
	var rules []mappingRule
	for _, name := range slices.Sorted(maps.Keys(valueByName)) {
		rule := mappingRule{name: name, field: usage.Tags, text: value.CleanText(valueByName[name])}
		if tagName, ok := strings.CutPrefix(name, "tags."); ok && tagName != "" {
			rule.tagName = tagName
		} else if binding, ok := bindingByKey[value.NormalizeName(name)]; ok {
			rule.field = binding.field
		} else {
			userErrors.AddErrorf(
				"%s %s: usage has no such field; common fields are id, timestamp, customer_id, model, input_tokens, "+
					"cache_read_tokens, cache_write_tokens, output_tokens, billed_cost, feature and tags.NAME",
				flag,
				name,
			)
		}
		rules = append(rules, rule)
	}
	return rules
}

// isColumnMapped reports whether a --map rule reads the column name, and whether it maps it to a count.
func (m *Mapping) isColumnMapped(name string) (isMapped, isMappedAsCount bool) {
	for _, rule := range m.pathRules {
		firstSegment, _, _ := strings.Cut(rule.text, ".")
		if rule.text != "" &&
			(value.IsSameName(rule.text, name) || value.IsSameName(firstSegment, name)) {
			isMapped = true
			isMappedAsCount = isMappedAsCount || countSlots.HasField(rule.field)
		}
	}
	return isMapped, isMappedAsCount
}

// applyDefaults applies the --set rules to fields that have no value.
func (m *Mapping) applyDefaults(rawRecord *RawRecord) {
	for _, rule := range m.defaultRules {
		switch {
		case rule.tagName != "":
			rawRecord.tags = append(rawRecord.tags, tag{name: rule.tagName, value: rule.text, isOptional: true})
		case rule.field == usage.Timestamp && rawRecord.HasField(SlotDate):
		case rawRecord.presentFields&GetEquivalentFields(rule.field) == 0:
			rawRecord.setFieldFromColumn(rule.field, value.FromString(rule.text), constantColumn)
		}
	}
}
