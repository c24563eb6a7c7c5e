package query

import (
	"cmp"

	"github.com/zeebo/xxh3"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// Request is one stored row as returned by ScanRequests. It is compact because a scan yields millions.
type Request struct {
	Micros     int64
	CoreCounts [usage.CoreFieldCount]int64
	Kind       *RequestKind
	Payer      *IndexedPayer
	// These fields are id hashes, or 0 if the id is absent or was not requested. The ledger makes ConversationHash and
	// TaskHash distinct per customer.
	ConversationHash, TaskHash, PrefixHash, ClientHash, UserHash uint64
	ReasoningTokens                                              int64
	sparse                                                       *sparseFields
	// Day is in the workspace's time zone.
	Day calendar.Day
	// LatencyMillis and TTFTMillis are -1 if unknown.
	LatencyMillis, TTFTMillis int32
	// TaskPassed is the value of task_passed (0 or 1), or -1 if unknown.
	TaskPassed int8
	// IsAggregate marks a row that represents many requests, whose order and sizes are unknown.
	IsAggregate bool
}

// sparseFields holds the fields that few requests have.
type sparseFields struct {
	counts                                   [usage.QuantityCount - usage.ReasoningTokens - 1]int64
	billedCost, estimatedCost, reviewMinutes money.Amount
}

// RequestKind holds the dimensions that many requests share. A scan allocates one per distinct RequestKindKey.
type RequestKind struct {
	// Index numbers a scan's kinds from 0, for use as a slice index.
	Index int
	RequestKindKey
}

// RequestKindKey holds the dimensions that select a request's rate, and the requested labels.
type RequestKindKey struct {
	Provider, Model, Tier, Region, Feature, Source string
	Variant, Status, Attempt, RequestedTier        string
	// RateBand holds the rate band. Its Symbol fields are not set.
	RateBand DimensionKey
}

// IndexedPayer is a Payer with its 0-based index within one scan.
type IndexedPayer struct {
	Index int
	*Payer
}

// HashID returns the hash that a scan uses for id: an odd number, or 0 if id is empty.
func HashID(id string) uint64 {
	if id == "" {
		return 0
	}
	return xxh3.HashString(id) | 1
}

// GetPromptTokens returns the sum of the four input token counts.
func (r *Request) GetPromptTokens() int64 {
	return r.CoreCounts[usage.UncachedInputTokens] + r.CoreCounts[usage.CacheReadTokens] + r.CoreCounts[usage.CacheWriteTokens] + r.CoreCounts[usage.CacheWriteLongTokens]
}

// IsPart reports whether the row is an additional part of a response that another row counts.
func (r *Request) IsPart() bool { return r.CoreCounts[usage.Requests] == 0 }

// GetCounts returns all of the request's quantities.
func (r *Request) GetCounts() (counts usage.Counts) {
	*(*[usage.CoreFieldCount]int64)(counts[:]) = r.CoreCounts
	counts[usage.ReasoningTokens] = r.ReasoningTokens
	if r.sparse != nil {
		copy(counts[usage.ReasoningTokens+1:], r.sparse.counts[:])
	}
	return counts
}

// GetReportedCosts returns the costs stated in the logs, in US dollars.
func (r *Request) GetReportedCosts() (billedCost, estimatedCost money.Amount) {
	if r.sparse == nil {
		return money.Zero, money.Zero
	}
	return r.sparse.billedCost, r.sparse.estimatedCost
}

// GetReviewMinutes returns the human review time for the response.
func (r *Request) GetReviewMinutes() money.Amount {
	if r.sparse == nil {
		return money.Zero
	}
	return r.sparse.reviewMinutes
}

func (r *Request) isBefore(other *Request) bool {
	return r.Micros < other.Micros || r.Micros == other.Micros && r.compareSize(other) < 0
}

// compareSize orders requests with equal timestamps. With coarse clocks, the request with the longer prompt is the
// later turn.
func (r *Request) compareSize(other *Request) int {
	return cmp.Or(
		cmp.Compare(r.GetPromptTokens(), other.GetPromptTokens()),
		cmp.Compare(r.CoreCounts[usage.OutputTokens], other.CoreCounts[usage.OutputTokens]),
	)
}

// Payer holds the ids that can attribute a request to a customer.
type Payer struct{ CustomerID, UserID, TeamID, APIKeyID string }

// GetPayer returns the ids in a record that can identify its customer.
func GetPayer(record *usage.Record) Payer {
	return Payer{
		CustomerID: record.GetText(usage.CustomerID),
		UserID:     record.GetText(usage.UserID),
		TeamID:     record.GetText(usage.TeamID),
		APIKeyID:   record.GetText(usage.APIKeyID),
	}
}
