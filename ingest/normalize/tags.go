package normalize

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

const (
	maxTags = 64
	// maxVendorTagBytes limits the name plus value of a tag from vendor metadata, which excludes free-form text.
	maxVendorTagBytes = 128
	// maxTagEntries limits the entries read from one value. It exceeds maxTags because duplicates count once.
	maxTagEntries = 1000
)

var (
	errTooManyTags = fmt.Errorf("exceed the limit of %d tags or %d bytes in all", maxTags, maxTextBytes)
	errInvalidTags = errors.New(`is not a JSON object such as {"env":"prod"}`)
)

type tag struct {
	name, value string
	// An optional tag is overridden by a required tag with the same name, and is dropped if a limit is exceeded.
	isOptional bool
}

// AddOptionalTag adds a tag from a vendor record. An invalid or oversized tag is dropped and never causes a rejection.
func (r *RawRecord) AddOptionalTag(name string, fieldValue value.Value) {
	tagValue := fieldValue.String()
	if tagValue != "" && fieldValue.Type != value.TypeJSON &&
		len(name)+len(tagValue) <= maxVendorTagBytes {
		r.tags = append(r.tags, tag{name: value.CleanText(name), value: tagValue, isOptional: true})
	}
}

// AddOptionalTags calls AddOptionalTag for each label in fieldValue, a value of the given object. It adds none if the
// labels are invalid or exceed maxTagEntries.
func (r *RawRecord) AddOptionalTags(object value.Object, fieldValue value.Value) {
	tagCount := len(r.tags)
	if visitTags(object, fieldValue, r.AddOptionalTag) != nil {
		r.tags = r.tags[:tagCount]
	}
}

// expandTagsField parses the tags field, a value of the given object, into individual tags.
func (r *RawRecord) expandTagsField(object value.Object) {
	if !r.HasField(usage.Tags) {
		return
	}
	r.ClearField(usage.Tags)
	fieldValue := r.values[usage.Tags]
	if len(fieldValue.Text) > value.MaxTextBytes {
		r.RejectField(usage.Tags, errTooManyTags.Error())
		return
	}
	err := visitTags(object, fieldValue, func(name string, fieldValue value.Value) {
		r.tags = append(r.tags, tag{name: value.CleanText(name), value: fieldValue.String()})
	})
	if err != nil {
		r.RejectField(usage.Tags, err.Error())
	}
}

// visitTags calls visit for each entry of a JSON object, or of a list of "name:value", "name=value" or "name".
func visitTags(object value.Object, fieldValue value.Value, visit func(string, value.Value)) error {
	entryCount := 0
	addEntry := func(name string, tagValue value.Value) (isWithinLimit bool) {
		visit(name, tagValue)
		entryCount++
		return entryCount <= maxTagEntries
	}
	addLabel := func(text string) (isWithinLimit bool) {
		separatorIndex := strings.IndexAny(text, ":=")
		switch {
		case separatorIndex > 0:
			return addEntry(text[:separatorIndex], value.FromString(text[separatorIndex+1:]))
		case text == "":
			return addEntry("", value.Value{})
		}
		return addEntry(text, value.FromString("true"))
	}
	switch {
	case fieldValue.IsObject():
		tagsObject := object.OpenObject(fieldValue)
		for _, member := range tagsObject.Members {
			if member.Type != value.TypeAbsent && !addEntry(member.Name, member.Value) {
				return errTooManyTags
			}
		}
		if tagsObject.IsEmpty() && !value.IsValidJSON(fieldValue.String()) {
			return errInvalidTags
		}
	case fieldValue.IsArray():
		for item := range fieldValue.IterateItems {
			if !addLabel(item.String()) {
				return errTooManyTags
			}
		}
		if entryCount == 0 && !value.IsValidJSON(fieldValue.String()) {
			return errInvalidTags
		}
	case len(fieldValue.Text) > value.MaxTextBytes:
		return errTooManyTags
	default:
		for text := range strings.FieldsFuncSeq(fieldValue.String(), func(character rune) bool {
			return character == ',' || character == ';'
		}) {
			if !addLabel(strings.TrimSpace(text)) {
				return errTooManyTags
			}
		}
	}
	return nil
}

// encodeTags encodes tags as a JSON object with sorted keys. For duplicate names the last tag takes precedence, unless
// it is optional.
func encodeTags(b []byte, tags []tag) ([]byte, error) {
	slices.Reverse(tags)
	tags = slices.DeleteFunc(tags, func(recordTag tag) bool { return recordTag.name == "" || recordTag.value == "" })
	slices.SortStableFunc(tags, func(a, b tag) int {
		if order := strings.Compare(a.name, b.name); order != 0 || a.isOptional == b.isOptional {
			return order
		} else if a.isOptional {
			return 1
		}
		return -1
	})
	tags = slices.CompactFunc(tags, func(a, b tag) bool { return a.name == b.name })
	for len(tags) > 0 {
		b = b[:0]
		for _, recordTag := range tags[:min(len(tags), maxTags)] {
			b, _ = jsontext.AppendQuote(append(b, ','), recordTag.name) // Fails only for invalid UTF-8.
			b, _ = jsontext.AppendQuote(append(b, ':'), recordTag.value)
		}
		b[0] = '{'
		b = append(b, '}')
		if len(b) <= maxTextBytes && len(tags) <= maxTags {
			return b, nil
		}
		requiredTags := slices.DeleteFunc(tags, func(recordTag tag) bool { return recordTag.isOptional })
		if len(requiredTags) == len(tags) {
			return b, errTooManyTags
		}
		tags = requiredTags
	}
	return b[:0], nil
}
