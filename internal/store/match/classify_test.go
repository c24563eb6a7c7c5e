package match

import (
	"math/rand/v2"
	"testing"
	"time"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/usage"
)

type testCall struct {
	offset       time.Duration
	promptTokens int64
}

// generateTraffic returns calls at random whole seconds, with one of shapeCount prompt sizes each.
func generateTraffic(random *rand.Rand, callCount int, meanInterval time.Duration, promptSizeCount int64) []testCall {
	calls := make([]testCall, callCount)
	var offset time.Duration
	for i := range calls {
		offset += time.Duration(random.ExpFloat64() * float64(meanInterval))
		calls[i] = testCall{offset: offset.Truncate(time.Second), promptTokens: 1 + random.Int64N(promptSizeCount)}
	}
	return calls
}

// compareLogs returns the evidence between a stored log and an incoming one, or nil if nothing matches.
func compareLogs(t *testing.T, storedCalls, incomingCalls []testCall) *Evidence {
	corpus := NewCorpus(&disk.Dir{Root: t.TempDir()}, nil)
	defer corpus.Discard()
	for i, calls := range [][]testCall{storedCalls, incomingCalls} {
		for row, call := range calls {
			var record usage.Record
			record.Reset()
			record.SetInt(usage.Timestamp, call.offset.Microseconds())
			record.SetInt(usage.UncachedInputTokens, call.promptTokens)
			err := corpus.AddRecord(GroupKey{
				ImportID:   int64(i),
				IsIncoming: i == 1,
			}, uint32(i), uint32(row), &record)
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	comparisons, err := corpus.CompareGroups(t.Context(), func(series []Series, visit func(a, b Series)) {
		if len(series) == 2 {
			visit(series[1], series[0])
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return comparisons[[2]*Group{corpus.Groups[1], corpus.Groups[0]}]
}

func TestUnrelatedLogsAreNeverClassifiedAsSameLog(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var trialCount, uncertainCount int
	for _, callCount := range []int{40, 400, 4000} {
		for _, meanInterval := range []time.Duration{50 * time.Millisecond, 2 * time.Second, time.Minute} {
			for _, promptSizeCount := range []int64{1, 10, 500} {
				for range 4 {
					trialCount++
					evidence := compareLogs(
						t,
						generateTraffic(random, callCount, meanInterval, promptSizeCount),
						generateTraffic(random, callCount, meanInterval, promptSizeCount),
					)
					if evidence == nil {
						continue
					}
					outcome := evidence.ClassifyFile(int64(callCount)).Outcome
					if outcome == SameLog || evidence.IsSameTraffic() {
						t.Errorf(
							"%d calls %s apart, of %d shapes: %+v",
							callCount,
							meanInterval,
							promptSizeCount,
							evidence,
						)
					}
					if outcome == Uncertain {
						uncertainCount++
					}
				}
			}
		}
	}
	if 5*uncertainCount > trialCount {
		t.Errorf("%d of %d unrelated logs raised a question", uncertainCount, trialCount)
	}
}

func TestOverlappingExportsAreClassifiedAsSameLog(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, meanInterval := range []time.Duration{50 * time.Millisecond, 2 * time.Second, time.Minute} {
		for _, promptSizeCount := range []int64{1, 10, 500} {
			calls := generateTraffic(random, 3000, meanInterval, promptSizeCount)
			classification := compareLogs(t, calls[:2000], calls[1000:]).ClassifyFile(2000)
			if classification.Outcome != SameLog || classification.MatchCount < 1000 {
				t.Errorf("calls %s apart, of %d shapes: %+v", meanInterval, promptSizeCount, classification)
			}
		}
	}
}

func TestPartialOverlapIsClassifiedAsUncertain(t *testing.T) {
	calls := generateTraffic(rand.New(rand.NewPCG(5, 6)), 300, time.Second, 100_000)
	var logs [2][]testCall
	for i, call := range calls { // Each log has two of every three calls, and one of the three is in both.
		for side := range logs {
			if i%3 != side {
				logs[side] = append(logs[side], call)
			}
		}
	}
	classification := compareLogs(t, logs[0], logs[1]).ClassifyFile(200)
	if classification.Outcome != Uncertain ||
		classification.MatchCount != 100 {
		t.Errorf("%+v; expected a question about 100 rows", classification)
	}
}

// Exports that are cut by row count split their boundary seconds, so those rows have no match.
func TestShortOverlapOfSimilarCallsIsNeverDistinct(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for trial := range 200 {
		calls := generateTraffic(random, 48, time.Second, 1)
		classification := compareLogs(t, calls[:32], calls[16:]).ClassifyFile(32)
		if classification.Outcome == Distinct {
			t.Errorf("trial %d: 16 shared calls count twice: %+v", trial, classification)
		}
	}
}
