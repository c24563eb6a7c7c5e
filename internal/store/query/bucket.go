package query

import (
	"strings"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// Symbol is an interned string, which makes buckets fast to compare and hash. The zero Symbol is the empty string.
type Symbol int32

// SymbolTable interns strings. It is not safe for concurrent use.
type SymbolTable struct {
	symbolByText map[string]Symbol
	texts        []string
}

// InternText returns the Symbol for text, adding it if necessary.
func (s *SymbolTable) InternText(text string) Symbol {
	if text == "" {
		return 0
	}
	id, isKnown := s.symbolByText[text]
	if !isKnown {
		if s.symbolByText == nil {
			s.symbolByText = map[string]Symbol{}
		}
		s.texts = append(s.texts, strings.Clone(text))
		id = Symbol(len(s.texts))
		s.symbolByText[s.texts[id-1]] = id
	}
	return id
}

// GetText is the inverse of InternText.
func (s *SymbolTable) GetText(id Symbol) string {
	if id == 0 {
		return ""
	}
	return s.texts[id-1]
}

// DimensionKey holds a bucket's dimensions: those that select its rate, plus feature and source.
type DimensionKey struct {
	Provider, Model, Tier, Region, Feature, Source Symbol
	// PromptSize is the minimum prompt size of the bucket's rate band.
	PromptSize int32
	// Minute is the first minute of the UTC day in the bucket's rate band.
	Minute int16
	// DayShift is the UTC day minus the workspace's local day.
	DayShift int8
	// HasBilledCost and HasEstimatedCost are true if every request in the bucket has that cost.
	HasBilledCost, HasEstimatedCost bool
}

// Bucket is one rollup row: the totals of requests that have the same rate. Its amounts are negative if it retracts
// superseded requests.
type Bucket struct {
	Day calendar.Day
	// User, Team and APIKey are set only if Customer is not.
	Customer, User, Team, APIKey Symbol
	Dimensions                   DimensionKey
	Counts                       usage.Counts
	BilledCost, EstimatedCost    money.Amount
	// Micros (the timestamp) and IsAggregate are set only in a bucket of a single record.
	Micros      int64
	IsAggregate bool
	// ConversationID and PassedTaskID are set only in a bucket of a single record.
	ConversationID, PassedTaskID string
	// Retracted marks a superseded request. The sign cannot indicate this, as all amounts may be 0.
	Retracted bool
	// Tag is set only by RollUpByTag.
	Tag Symbol
}

// BucketConsumer receives rollup rows. Its methods are never called concurrently.
type BucketConsumer interface {
	GetSymbols() *SymbolTable
	// AddBucket must not retain or modify the bucket.
	AddBucket(*Bucket)
}
