// Package normalize collects a row's values for one request in a RawRecord and validates them into a usage.Record. All
// containers and formats assign fields through it.
package normalize

import (
	"slices"
	"strings"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// Slots are source values that usage.Record does not store directly. They extend usage.Field, so get their names with
// GetFieldName, never with String.
const (
	SlotInputTokens           = usage.FieldCount + iota // May or may not include cached tokens.
	SlotPromptTokens                                    // Includes cached tokens.
	SlotTotalTokens                                     // Used to infer what the other counts include.
	SlotThinkingTokens                                  // Reasoning tokens that the output count excludes.
	SlotTotalCacheWriteTokens                           // Cache writes of both TTLs.
	SlotPromptAudioTokens                               // Includes cached tokens.
	SlotPromptImageTokens                               // Includes cached tokens.
	SlotUpstreamCost                                    // Billed by the provider in addition to the gateway's fee.
	SlotDate                                            // A date whose time of day may be in another column.
	SlotEndTime                                         // The time at which the response ended.
	SlotFirstTokenTime                                  // The time of the first output token.
	SlotOrganization                                    // The fallback for a missing customer_id.
	slotCount
)

var _ [64 - slotCount]struct{} // Compile-time assertion that every slot fits in a FieldSet.

var slotNames = [slotCount - usage.FieldCount]string{
	"input_tokens",
	"prompt_tokens",
	"total_tokens",
	"thoughts_tokens",
	"cache_creation_tokens",
	"prompt_audio_tokens",
	"prompt_image_tokens",
	"upstream_cost",
	"date",
	"end_time",
	"first_token_time",
	"organization_id",
}

const (
	inputSlots  usage.FieldSet = 1<<usage.UncachedInputTokens | 1<<SlotInputTokens | 1<<SlotPromptTokens
	outputSlots usage.FieldSet = 1<<usage.OutputTokens | 1<<SlotThinkingTokens
	countSlots  usage.FieldSet = (1<<usage.QuantityCount-1)&^(1<<usage.Requests) | (1<<SlotUpstreamCost - 1<<SlotInputTokens)
	costSlots   usage.FieldSet = 1<<usage.BilledCost | 1<<usage.EstimatedCost
)

// GetFieldName returns the name of a field or slot, as used in --map, --set and messages.
func GetFieldName(field usage.Field) string {
	if field >= usage.FieldCount {
		return slotNames[field-usage.FieldCount]
	}
	return field.String()
}

// RawRecord contains one request's values as read from the source, before validation.
type RawRecord struct {
	RecordMetadata
	values        [slotCount]value.Value
	sourceColumns [slotCount]*column // Nil for values set by a vendor format.
}

// RecordMetadata is the state of a RawRecord other than its field values.
type RecordMetadata struct {
	Line int64
	// Format is the name of the vendor format, or "" for the native format.
	Format string
	// AssumeInputIncludesCache is true if SlotInputTokens includes the cached tokens, unless the counts contradict
	// that.
	AssumeInputIncludesCache bool
	// MayExcludeReasoning is true if a reasoning count greater than the output count is added to the output.
	MayExcludeReasoning bool
	// DatesInUTC is true if the format's date-only values are UTC days.
	DatesInUTC bool
	// Parts are the additional, separately billed model calls in the response.
	Parts []ResponsePart

	presentFields usage.FieldSet
	tags          []tag
	rejectionErr  error
	// unreadColumn is the name of a column that appears to be a token count but is not read.
	unreadColumn string
}

// ResponsePart is an additional model call within a response.
type ResponsePart struct {
	Model  string // Empty means the response's model.
	Counts usage.Counts
}

// FieldError is the reason for rejecting a row.
type FieldError struct{ Field, Reason string }

func (f FieldError) Error() string { return f.Field + ": " + f.Reason }

// Reset clears d for a new record at line.
func (r *RawRecord) Reset(line int64) {
	r.RecordMetadata = RecordMetadata{Line: line, tags: r.tags[:0], Parts: r.Parts[:0]}
}

// HasField reports whether the field has a value.
func (r *RawRecord) HasField(field usage.Field) bool { return r.presentFields.HasField(field) }

// HasCounts reports whether any token or tool call count is set.
func (r *RawRecord) HasCounts() bool { return r.presentFields&countSlots != 0 }

// IsEmpty reports whether d has no model, count or cost.
func (r *RawRecord) IsEmpty() bool { return r.presentFields&(countSlots|costSlots|1<<usage.Model) == 0 }

// ClearCounts clears the counts bound by column name, so that a vendor format can set them.
func (r *RawRecord) ClearCounts() {
	r.presentFields &^= countSlots
	r.unreadColumn = ""
}

// GetField returns the field's value, which is absent if the field is not set.
func (r *RawRecord) GetField(field usage.Field) value.Value {
	if !r.HasField(field) {
		return value.Value{}
	}
	return r.values[field]
}

// SetField sets the field to fieldValue, unless fieldValue is absent.
func (r *RawRecord) SetField(field usage.Field, fieldValue value.Value) {
	r.setFieldFromColumn(field, fieldValue, nil)
}

func (r *RawRecord) setFieldFromColumn(field usage.Field, fieldValue value.Value, sourceColumn *column) {
	if fieldValue.IsPresent() {
		r.values[field] = fieldValue
		r.sourceColumns[field] = sourceColumn
		r.presentFields |= 1 << field
	}
}

// SetText is like SetField for a string.
func (r *RawRecord) SetText(field usage.Field, text string) {
	r.SetField(field, value.FromString(text))
}

// SetDefault is like SetField, but does not overwrite an existing value.
func (r *RawRecord) SetDefault(field usage.Field, fieldValue value.Value) {
	if !r.HasField(field) {
		r.SetField(field, fieldValue)
	}
}

// ClearField removes the field's value.
func (r *RawRecord) ClearField(field usage.Field) { r.presentFields &^= 1 << field }

// RejectField makes validation of d fail with reason. Only the first rejection is retained.
func (r *RawRecord) RejectField(field usage.Field, reason string) {
	if r.rejectionErr == nil {
		r.rejectionErr = FieldError{Field: GetFieldName(field), Reason: reason}
	}
}

// RejectRow is like RejectField for an error that is not specific to a field. A nil reason is ignored.
func (r *RawRecord) RejectRow(reason error) {
	if reason != nil && r.rejectionErr == nil {
		r.rejectionErr = FieldError{Reason: reason.Error()}
	}
}

// decimalPointLocale parses machine-generated numbers, which always use a decimal point.
var decimalPointLocale = func() *value.Locale {
	locale := new(value.Locale)
	locale.DecimalComma.SetOverride(value.No)
	return locale
}()

// ParseCount parses a count that a vendor format needs in order to compute the given field. It returns 0 for an absent
// value, and rejects d for an invalid one.
func (r *RawRecord) ParseCount(field usage.Field, fieldValue value.Value) int64 {
	if !fieldValue.IsPresent() {
		return 0
	}
	count, err := parseCount(decimalPointLocale, fieldValue)
	if err != nil {
		r.RejectField(field, err.Error())
	}
	return count
}

// AddCount adds the count in fieldValue to the field.
func (r *RawRecord) AddCount(field usage.Field, fieldValue value.Value) {
	if fieldValue.IsPresent() {
		r.SetField(field, value.FromInt(r.ParseCount(field, r.GetField(field))+r.ParseCount(field, fieldValue)))
	}
}

// RecordSnapshot is a compact copy of a RawRecord that does not reference the reader's buffer.
type RecordSnapshot struct {
	metadata RecordMetadata
	entries  []snapshotEntry
}

type snapshotEntry struct {
	value        value.Value
	sourceColumn *column
}

// CreateSnapshot copies d, so that it can be validated after later rows are read.
func (r *RawRecord) CreateSnapshot() *RecordSnapshot {
	snapshot := &RecordSnapshot{metadata: r.RecordMetadata}
	snapshot.metadata.Parts = slices.Clone(r.Parts)
	snapshot.metadata.tags = slices.Clone(r.tags)
	for i, part := range r.Parts {
		snapshot.metadata.Parts[i].Model = strings.Clone(part.Model)
	}
	for i, recordTag := range r.tags {
		snapshot.metadata.tags[i] = tag{
			name:       strings.Clone(recordTag.name),
			value:      strings.Clone(recordTag.value),
			isOptional: recordTag.isOptional,
		}
	}
	for field := range r.presentFields.IterateFields() {
		snapshot.entries = append(snapshot.entries, snapshotEntry{
			value:        cloneValue(r.values[field]),
			sourceColumn: r.sourceColumns[field],
		})
	}
	return snapshot
}

// oversizedText is a placeholder for text longer than maxTextBytes. Every field rejects it.
var oversizedText = strings.Repeat("x", maxTextBytes+1)

// cloneValue copies fieldValue. It replaces text longer than maxTextBytes with oversizedText, since thousands of spans
// can inherit the same text from one resource.
func cloneValue(fieldValue value.Value) value.Value {
	if len(fieldValue.Text) > maxTextBytes && len(fieldValue.String()) > maxTextBytes {
		return value.FromString(oversizedText)
	}
	return fieldValue.Clone()
}

// GetField returns the field's value in the snapshot.
func (s *RecordSnapshot) GetField(field usage.Field) value.Value { return s.getEntry(field).value }

func (s *RecordSnapshot) getEntry(field usage.Field) snapshotEntry {
	i := 0
	for presentField := range s.metadata.presentFields.IterateFields() {
		if presentField == field {
			return s.entries[i]
		}
		i++
	}
	return snapshotEntry{}
}

// EstimateSize returns the approximate memory use of the snapshot in bytes.
func (s *RecordSnapshot) EstimateSize() int {
	size := 160
	for _, entry := range s.entries {
		size += 48 + len(entry.value.Text)
	}
	for _, recordTag := range s.metadata.tags {
		size += 40 + len(recordTag.name) + len(recordTag.value)
	}
	return size
}

// RestoreSnapshot replaces the contents of d with snapshot.
func (r *RawRecord) RestoreSnapshot(snapshot *RecordSnapshot) {
	r.RecordMetadata = snapshot.metadata
	r.tags = slices.Clone(r.tags)
	r.Parts = slices.Clone(r.Parts)
	i := 0
	for field := range r.presentFields.IterateFields() {
		r.values[field] = snapshot.entries[i].value
		r.sourceColumns[field] = snapshot.entries[i].sourceColumn
		i++
	}
}
