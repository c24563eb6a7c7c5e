package usage

import (
	"testing"
	"time"

	"tokenmargin/internal/money"
)

type fieldValues map[Field]any

func newRecord(fields fieldValues) *Record {
	record := new(Record)
	record.Reset()
	record.SetText(Model, "gpt-4o")
	record.SetInt(Timestamp, 0)
	for field, value := range fields {
		switch value := value.(type) {
		case int:
			record.SetInt(field, int64(value))
		case time.Duration:
			record.SetInt(field, value.Microseconds())
		case string:
			if field.GetKind() == KindDecimal {
				record.SetDecimal(field, money.MustParse(value))
			} else {
				record.SetText(field, value)
			}
		}
	}
	return record
}

func TestMergeIsOrderIndependent(t *testing.T) {
	for name, testCase := range map[string]struct{ a, b, expected fieldValues }{
		"the final output, at the earlier time": {
			a:        fieldValues{UncachedInputTokens: 10, OutputTokens: 9, CustomerID: "acme"},
			b:        fieldValues{UncachedInputTokens: 10, OutputTokens: 159, Timestamp: time.Minute},
			expected: fieldValues{UncachedInputTokens: 10, OutputTokens: 159, CustomerID: "acme"},
		},
		"a partial record's cost and latency are not the call's": {
			a:        fieldValues{UncachedInputTokens: 10, OutputTokens: 9, BilledCost: "0.1", LatencyMillis: 5},
			b:        fieldValues{UncachedInputTokens: 10, OutputTokens: 159},
			expected: fieldValues{UncachedInputTokens: 10, OutputTokens: 159},
		},
		"a record without a prompt gives its output": {
			a:        fieldValues{UncachedInputTokens: 10, OutputTokens: 1},
			b:        fieldValues{OutputTokens: 50, BilledCost: "2"},
			expected: fieldValues{UncachedInputTokens: 10, OutputTokens: 50, BilledCost: "2"},
		},
		"cache counts from the source that reports them": {
			a:        fieldValues{UncachedInputTokens: 1000, OutputTokens: 5},
			b:        fieldValues{UncachedInputTokens: 200, CacheReadTokens: 800, OutputTokens: 5},
			expected: fieldValues{UncachedInputTokens: 200, CacheReadTokens: 800, OutputTokens: 5},
		},
		"lifetimes from the source that reports them": {
			a:        fieldValues{CacheWriteTokens: 1000},
			b:        fieldValues{CacheWriteLongTokens: 1000},
			expected: fieldValues{CacheWriteLongTokens: 1000},
		},
		"a stated time over a time of arrival": {
			a:        fieldValues{ID: "a", TimeAssumed: 1},
			b:        fieldValues{ID: "a", Timestamp: 48 * time.Hour},
			expected: fieldValues{ID: "a", Timestamp: 48 * time.Hour},
		},
	} {
		a := newRecord(testCase.a)
		b := newRecord(testCase.b)
		for _, mergedRecord := range []Record{MergeRecords(a, b), MergeRecords(b, a)} {
			if !mergedRecord.HasSameContent(newRecord(testCase.expected)) {
				t.Errorf("%s: %+v", name, mergedRecord.Clone())
			}
		}
		if conflicts := FindConflicts(a, b, SameCallWindow); conflicts != 0 {
			t.Errorf("%s: conflicts %v", name, conflicts.GetNames())
		}
	}
}

func TestFindConflicts(t *testing.T) {
	for name, testCase := range map[string]struct {
		a, b     fieldValues
		expected ConflictSet
	}{
		"customers":           {fieldValues{CustomerID: "a"}, fieldValues{CustomerID: "b"}, CustomerConflict},
		"users that stand in": {fieldValues{UserID: "a"}, fieldValues{UserID: "b"}, CustomerConflict},
		"users of one customer": {
			fieldValues{CustomerID: "a", UserID: "a"},
			fieldValues{CustomerID: "a", UserID: "b"},
			0,
		},
		"spellings of a model": {fieldValues{}, fieldValues{Model: "openai/gpt-4o-2024-08-06"}, 0},
		"a smaller model":      {fieldValues{}, fieldValues{Model: "gpt-4o-mini"}, ModelConflict},
		"two dates of a model": {
			fieldValues{Model: "gpt-4o-2024-05-13"},
			fieldValues{Model: "gpt-4o-2024-08-06"},
			ModelConflict,
		},
		"times at the tolerance": {fieldValues{}, fieldValues{Timestamp: SameCallWindow}, 0},
		"times past the tolerance": {
			fieldValues{},
			fieldValues{Timestamp: SameCallWindow + time.Microsecond},
			TimeConflict,
		},
		"billed costs": {fieldValues{BilledCost: "100"}, fieldValues{BilledCost: "1"}, CostConflict},
		"tiers": {
			fieldValues{ServiceTier: "batch"},
			fieldValues{ServiceTier: "flex"},
			CostConflict,
		},
		"two tools' estimates": {
			fieldValues{EstimatedCost: "1"},
			fieldValues{EstimatedCost: "2", Source: "litellm"},
			0,
		},
		"prompt sizes": {
			fieldValues{UncachedInputTokens: 1},
			fieldValues{UncachedInputTokens: 2},
			PromptConflict,
		},
		"cache reads in an equal size": {
			fieldValues{UncachedInputTokens: 2, CacheReadTokens: 1},
			fieldValues{UncachedInputTokens: 1, CacheReadTokens: 2},
			PromptConflict,
		},
	} {
		actual := FindConflicts(newRecord(testCase.a), newRecord(testCase.b), SameCallWindow)
		if actual != testCase.expected {
			t.Errorf("%s: %v; expected %v", name, actual.GetNames(), testCase.expected.GetNames())
		}
	}
}
