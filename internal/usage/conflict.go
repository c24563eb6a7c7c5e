package usage

import (
	"strings"
	"time"
)

// ConflictSet is a bit set of the properties in which two records conflict. An absent value never conflicts.
type ConflictSet uint8

// The properties that can be in conflict.
const (
	CustomerConflict ConflictSet = 1 << iota
	ModelConflict
	TimeConflict
	CostConflict
	PromptConflict
)

var conflictNames = []string{"customer", "model", "time", "cost", "prompt tokens"}

// GetNames returns the names of the properties in c.
func (c ConflictSet) GetNames() []string {
	var names []string
	for bit, name := range conflictNames {
		if c&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// FindConflicts compares two records that may be the same call. Their timestamps conflict if both are explicit and
// differ by more than tolerance.
func FindConflicts(a, b *Record, tolerance time.Duration) ConflictSet {
	var conflicts ConflictSet
	if hasCustomerConflict(a, b) {
		conflicts |= CustomerConflict
	}
	if hasModelConflict(a, b) {
		conflicts |= ModelConflict
	}
	if !a.HasField(TimeAssumed) && !b.HasField(TimeAssumed) && GetTimeDistance(a, b) > tolerance {
		conflicts |= TimeConflict
	}
	// One record has the counts of the whole response, and the other those of one part.
	if a.isMultipartHead() != b.isMultipartHead() {
		return conflicts
	}
	if hasCostConflict(a, b) {
		conflicts |= CostConflict
	}
	if HasPromptSizeConflict(a, b) || hasCacheConflict(a, b) {
		conflicts |= PromptConflict
	}
	return conflicts
}

// GetTimeDistance returns the absolute difference between two records' timestamps.
func GetTimeDistance(a, b *Record) time.Duration {
	return (time.Duration(a.GetInt(Timestamp)-b.GetInt(Timestamp)) * time.Microsecond).Abs()
}

// IsLaterStage reports whether r has more output tokens than other and at least as many prompt tokens, like the final
// record of a stream. Server-side tools also increase the prompt tokens.
func (r *Record) IsLaterStage(other *Record) bool {
	return r.GetInt(OutputTokens) > other.GetInt(OutputTokens) &&
		r.GetCounts().GetPromptTokens() >= other.GetCounts().GetPromptTokens()
}

// HasPromptSizeConflict reports whether two records state different prompt sizes.
func HasPromptSizeConflict(a, b *Record) bool {
	if a.isMultipartHead() != b.isMultipartHead() || !a.hasPromptSize() || !b.hasPromptSize() {
		return false
	}
	return a.GetCounts().GetPromptTokens() != b.GetCounts().GetPromptTokens()
}

// HasDistinctLabels reports whether one source logged a and b at different times, with different attempts or features.
func HasDistinctLabels(a, b *Record) bool {
	if a.GetText(Source) != b.GetText(Source) || a.HasField(TimeAssumed) || b.HasField(TimeAssumed) ||
		a.GetInt(Timestamp) == b.GetInt(Timestamp) {
		return false
	}
	return a.GetText(Attempt) != b.GetText(Attempt) || hasValueConflict(a, b, Feature)
}

// hasPromptSize reports whether r has a known prompt size. For a failed call, 0 tokens is the actual size.
func (r *Record) hasPromptSize() bool {
	return r.GetCounts().GetPromptTokens() > 0 || r.HasField(Status)
}

func (r *Record) isMultipartHead() bool { return r.GetInt(OtherPartsTokens) > 0 }

func hasValueConflict(a, b *Record, field Field) bool {
	return a.HasField(field) && b.HasField(field) && !a.hasEqualFields(b, 1<<field)
}

// hasCustomerConflict compares customers if both records have one, and otherwise users. Erased records never conflict.
func hasCustomerConflict(a, b *Record) bool {
	switch {
	case a.HasField(Erased) || b.HasField(Erased):
		return false
	case a.HasField(CustomerID) && b.HasField(CustomerID):
		return hasValueConflict(a, b, CustomerID)
	}
	return hasValueConflict(a, b, UserID)
}

// hasModelConflict ignores naming differences within a model family. Within one source, names with different date
// suffixes are different models.
func hasModelConflict(a, b *Record) bool {
	if a.GetText(Model) == b.GetText(Model) {
		return false
	}
	if GetModelFamily(a.GetText(Model)) != GetModelFamily(b.GetText(Model)) {
		return true
	}
	modelA := strings.ToLower(a.GetText(Model))
	modelB := strings.ToLower(b.GetText(Model))
	return a.GetText(Source) == b.GetText(Source) && datedModelRegexp.MatchString(modelA) &&
		datedModelRegexp.MatchString(modelB) &&
		!strings.HasSuffix(modelA, modelB) &&
		!strings.HasSuffix(modelB, modelA)
}

// hasCostConflict compares costs and the fields that select a rate. Estimates are compared only within one source,
// because each tool has its own price list.
func hasCostConflict(a, b *Record) bool {
	if hasValueConflict(a, b, BilledCost) || hasValueConflict(a, b, ServiceTier) || hasValueConflict(a, b, Region) {
		return true
	}
	return a.GetText(Source) == b.GetText(Source) && a.GetInt(OutputTokens) == b.GetInt(OutputTokens) &&
		hasValueConflict(a, b, EstimatedCost)
}

// hasCacheConflict compares cache token counts, tolerating a source that omits them or their lifetimes.
func hasCacheConflict(a, b *Record) bool {
	cacheWritesA := a.GetInt(CacheWriteTokens) + a.GetInt(CacheWriteLongTokens)
	cacheWritesB := b.GetInt(CacheWriteTokens) + b.GetInt(CacheWriteLongTokens)
	if cacheWritesA > 0 && cacheWritesB > 0 && cacheWritesA != cacheWritesB {
		return true
	}
	return hasValueConflict(a, b, CacheReadTokens) || hasValueConflict(a, b, CacheWriteLongTokens)
}
