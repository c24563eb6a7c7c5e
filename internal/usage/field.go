package usage

import (
	"fmt"
	"iter"
	"math/bits"
)

// Field identifies one column of a Record. Fields are grouped by storage type, so that storage and hashing can iterate
// over them generically.
type Field uint8

// Quantities: additive usage counts, where absent means 0.
const (
	Requests Field = iota
	// The five token counts are disjoint.
	UncachedInputTokens
	CacheReadTokens
	CacheWriteTokens
	CacheWriteLongTokens
	OutputTokens
	// Subsets of the five token counts, priced or reported separately.
	ReasoningTokens      // Included in OutputTokens.
	InputAudioTokens     // Included in UncachedInputTokens.
	InputImageTokens     // Included in UncachedInputTokens.
	InputVideoTokens     // Included in UncachedInputTokens.
	CacheReadAudioTokens // Included in CacheReadTokens.
	CacheReadImageTokens // Included in CacheReadTokens.
	OutputAudioTokens    // Included in OutputTokens.
	OutputImageTokens    // Included in OutputTokens.
	// Tool calls that are billed separately.
	WebSearches
	FileSearches

	// Other integers, where absent means unknown.

	Timestamp // Microseconds since 1970, UTC.
	LatencyMillis
	TTFTMillis
	TaskPassed  // 0 or 1.
	TimeAssumed // 1 if Timestamp is the arrival time.
	// SumPromptTokens marks an aggregate record. Its value is the prompt size that selects the rate band: 0 unless the
	// source specifies the band.
	SumPromptTokens
	// A response billed in parts is stored as a head row and additional rows with the same id, Requests 0 and
	// ResponsePart numbered from 1. The head's OtherPartsTokens holds their tokens, so that it takes precedence over a
	// partial record of the same call.
	ResponsePart
	OtherPartsTokens
	// IDFromResponse is 1 if ID was read from a provider's response.
	IDFromResponse
	// Merged is 1 on a row that the store merged from several records of one call.
	Merged

	// Decimals, where absent means unknown.

	BilledCost
	EstimatedCost
	ReviewMinutes

	// Text, where absent and empty are the same.

	ID
	CustomerID
	UserID
	TeamID
	APIKeyID
	Provider
	Model
	ServiceTier // Absent means standard.
	Region
	Source // Absent for tokenmargin's native format.
	Feature
	ConversationID
	TaskID
	PrefixID
	Variant
	ClientID
	Tags    // A JSON object of strings, with sorted keys.
	Status  // Absent means ok.
	Attempt // Absent means first.
	RequestedTier
	// Erased holds the fingerprint that the record had before its identifiers were erased.
	Erased
	// BatchKey identifies the live batch of a record that has no other identity.
	BatchKey
	// Span holds the SpanLinks of a record that was read from a span.
	Span

	// FieldCount is the number of fields.
	FieldCount
)

// The quantities are the first QuantityCount fields. Most requests have only the first CoreFieldCount of them.
const (
	CoreFieldCount = OutputTokens + 1
	QuantityCount  = FileSearches + 1

	firstDecimalField = BilledCost
	firstTextField    = ID
)

var fieldNames = [FieldCount]string{
	Requests: "requests", UncachedInputTokens: "uncached_input_tokens", CacheReadTokens: "cache_read_tokens",
	CacheWriteTokens:     "cache_write_tokens",
	CacheWriteLongTokens: "cache_write_long_tokens",
	OutputTokens:         "output_tokens",
	ReasoningTokens:      "reasoning_tokens",
	InputAudioTokens:     "input_audio_tokens",
	InputImageTokens:     "input_image_tokens",
	InputVideoTokens:     "input_video_tokens", CacheReadAudioTokens: "cache_read_audio_tokens",
	CacheReadImageTokens: "cache_read_image_tokens", OutputAudioTokens: "output_audio_tokens",
	OutputImageTokens: "output_image_tokens", WebSearches: "web_searches", FileSearches: "file_searches",
	Timestamp: "timestamp", LatencyMillis: "latency_ms", TTFTMillis: "ttft_ms", TaskPassed: "task_passed",
	TimeAssumed:      "time_assumed",
	SumPromptTokens:  "sum_prompt_tokens",
	ResponsePart:     "response_part",
	OtherPartsTokens: "other_parts_tokens",
	BilledCost:       "billed_cost", EstimatedCost: "estimated_cost", ReviewMinutes: "review_minutes",
	ID: "id", CustomerID: "customer_id", UserID: "user_id", TeamID: "team_id", APIKeyID: "api_key_id",
	Provider: "provider", Model: "model", ServiceTier: "service_tier", Region: "region", Source: "source",
	Feature: "feature", ConversationID: "conversation_id", TaskID: "task_id", PrefixID: "prefix_id",
	Variant: "variant", ClientID: "client_id", Tags: "tags", Status: "status", Attempt: "attempt",
	RequestedTier: "requested_tier", Erased: "erased_fingerprint",
	IDFromResponse: "id_from_response", Merged: "merged", BatchKey: "batch_key", Span: "span_links",
}

// String is the field's name in files, in the API and in storage.
func (f Field) String() string { return fieldNames[f] }

// FindFieldByName is the inverse of Field.String.
func FindFieldByName(name string) (Field, bool) {
	for f, fieldName := range fieldNames {
		if fieldName == name {
			return Field(f), true
		}
	}
	return 0, false
}

// MarshalText stores a field by name, since its number may change.
func (f Field) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (f *Field) UnmarshalText(text []byte) error {
	var isKnown bool
	*f, isKnown = FindFieldByName(string(text))
	if !isKnown {
		return fmt.Errorf("unknown field %q", text)
	}
	return nil
}

// FieldKind is the type of a field's values.
type FieldKind uint8

// Int, Bool and Time fields are all read and written as integers.
const (
	KindInt FieldKind = iota
	KindBool
	KindTime
	KindDecimal
	KindText
)

// GetKind returns the type of f's values.
func (f Field) GetKind() FieldKind {
	switch {
	case f >= firstTextField:
		return KindText
	case f >= firstDecimalField:
		return KindDecimal
	case f == Timestamp:
		return KindTime
	case f == TaskPassed || f == TimeAssumed || f == IDFromResponse || f == Merged:
		return KindBool
	}
	return KindInt
}

// FieldSet is a set of fields.
type FieldSet uint64

// AllFields holds every field.
const AllFields FieldSet = 1<<FieldCount - 1

// InternalFields record provenance. They are not set by inputs, not exported, and not part of a record's content.
const InternalFields FieldSet = 1<<IDFromResponse | 1<<Merged | 1<<BatchKey | 1<<Span

// PublicFields are the fields of inputs and exports.
const PublicFields = AllFields &^ InternalFields

// HasField reports whether a field is in the set.
func (s FieldSet) HasField(field Field) bool { return s&(1<<field) != 0 }

// IterateFields yields the set's fields in ascending order.
func (s FieldSet) IterateFields() iter.Seq[Field] {
	return func(yield func(Field) bool) {
		for remainingFields := s; remainingFields != 0; remainingFields &= remainingFields - 1 {
			if !yield(Field(bits.TrailingZeros64(uint64(remainingFields)))) {
				return
			}
		}
	}
}
