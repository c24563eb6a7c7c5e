package integration

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/cache"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/usage"
)

// hashedTrace is a conversation with the hashes of the complete blocks of each prompt.
type hashedTrace struct {
	ID        string
	BlockSize int64 `json:"block_size"`
	Requests  []struct {
		T           float64
		Model       string
		In, Out     int64
		BlockHashes []int `json:"hash_ids"`
	}
}

func loadHashedTraces(t *testing.T) (traces []hashedTrace) {
	file, err := os.Open("../../../shared/corpus/traces/agent-prefixes.jsonl.gz")
	if err != nil {
		t.Skip("no corpus")
	}
	defer file.Close()
	gzipReader, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	for decoder := json.NewDecoder(gzipReader); decoder.More(); {
		traces = append(traces, hashedTrace{})
		if err := decoder.Decode(&traces[len(traces)-1]); err != nil {
			t.Fatal(err)
		}
	}
	return traces
}

type cacheTotals struct{ readTokens, cost float64 }

// computeReferenceTotals simulates one prefix tree of blocks per model family. A block is a cache read if it was last
// used within lifetime.
func (trace *hashedTrace) computeReferenceTotals(lifetime time.Duration, writeFactor float64) (totals cacheTotals) {
	type blockNode struct {
		lastUsedSeconds float64
		childrenByHash  map[int]*blockNode
	}
	rootsByFamily := map[string]*blockNode{"opus": {}, "sonnet": {}, "haiku": {}}
	for _, request := range trace.Requests {
		family := strings.Split(request.Model, "-")[1]
		inputRate := map[string]float64{"opus": 5, "sonnet": 3, "haiku": 1}[family] / 1e6
		minCacheableTokens := map[string]int64{"opus": 4096, "sonnet": 1024, "haiku": 4096}[family]
		outputRate := 5 * inputRate
		if family == "sonnet" && request.In > 200_000 {
			inputRate = 2 * inputRate
			outputRate = 1.5 * outputRate
		}
		totals.cost += float64(request.Out) * outputRate
		if request.In < minCacheableTokens {
			totals.cost += float64(request.In) * inputRate
			continue
		}
		var readTokens int64
		node := rootsByFamily[family]
		for _, hash := range request.BlockHashes {
			if node.childrenByHash == nil {
				node.childrenByHash = map[int]*blockNode{}
			}
			if node.childrenByHash[hash] == nil {
				node.childrenByHash[hash] = &blockNode{}
			} else if request.T-node.childrenByHash[hash].lastUsedSeconds <= lifetime.Seconds() {
				readTokens += trace.BlockSize
			}
			node = node.childrenByHash[hash]
			node.lastUsedSeconds = request.T
		}
		if readTokens < minCacheableTokens {
			readTokens = 0
		}
		totals.readTokens += float64(readTokens)
		totals.cost += (0.1*float64(readTokens) + writeFactor*float64(request.In-readTokens)) * inputRate
	}
	return totals
}

// Run with -v to print the measurements quoted in docs/cache.md.
func TestReplayAgainstBlockHashes(t *testing.T) {
	t.Parallel()
	traces := loadHashedTraces(t)
	var lines []string
	for _, trace := range traces {
		for i, request := range trace.Requests {
			timestamp := time.Date(2026, time.January, 5, 0, 0, 0, 0, time.UTC).
				Add(time.Duration(request.T * float64(time.Second)))
			lines = append(
				lines,
				formatRequest(
					timestamp.Format(time.RFC3339Nano),
					"a",
					request.Model,
					request.In,
					request.Out,
					fmt.Sprintf(`"id":"%s-%d","feature":%[1]q,"conversation_id":%[1]q`, trace.ID, i),
				),
			)
		}
	}
	fixture := newFixture(t, "", "", lines...)
	var replayResult *cache.ReplayResult
	fixture.requireNoError(fixture.Ledger.ReadSnapshot(t.Context(), func(snapshot *ledger.Snapshot) error {
		scope, err := analytics.NewScope(snapshot, analytics.UnrestrictedFilter)
		if err == nil {
			replayResult, err = cache.ReplayRequests(t.Context(), scope)
		}
		return err
	}))
	// Per trace: the reference cost and the replayed cost of each policy.
	policyCostsByTrace := make([][2][3]float64, len(traces))
	for policy, policyConfig := range []struct {
		lifetime    time.Duration
		writeFactor float64
	}{cache.NoCache: {-1, 1}, cache.ShortTTL: {5 * time.Minute, 1.25}, cache.LongTTL: {time.Hour, 2}} {
		var expectedTotals, actualTotals cacheTotals
		var relativeErrors []float64
		for i, trace := range traces {
			expected := trace.computeReferenceTotals(policyConfig.lifetime, policyConfig.writeFactor)
			actual := cacheTotals{}
			for _, group := range replayResult.Groups {
				if group.Feature == trace.ID {
					actual = cacheTotals{
						actual.readTokens + float64(group.OutcomeByPolicy[policy].Counts[usage.CacheReadTokens]),
						actual.cost + group.OutcomeByPolicy[policy].Cost.ToFloat64(),
					}
				}
			}
			expectedTotals = cacheTotals{
				expectedTotals.readTokens + expected.readTokens,
				expectedTotals.cost + expected.cost,
			}
			actualTotals = cacheTotals{actualTotals.readTokens + actual.readTokens, actualTotals.cost + actual.cost}
			relativeErrors = append(relativeErrors, math.Abs(actual.cost/expected.cost-1))
			policyCostsByTrace[i][0][policy] = expected.cost
			policyCostsByTrace[i][1][policy] = actual.cost
		}
		slices.Sort(relativeErrors)
		readError := (actualTotals.readTokens - expectedTotals.readTokens) / max(expectedTotals.readTokens, 1)
		costError := actualTotals.cost/expectedTotals.cost - 1
		t.Logf(
			"%v: reads %.0f true, %.0f replayed (%+.1f%%); cost $%.2f true, $%.2f replayed (%+.1f%%); a conversation's cost is off by %.1f%% at the median, %.1f%% at worst",
			cache.Policy(policy),
			expectedTotals.readTokens,
			actualTotals.readTokens,
			100*readError,
			expectedTotals.cost,
			actualTotals.cost,
			100*costError,
			100*relativeErrors[len(relativeErrors)/2],
			100*slices.Max(relativeErrors),
		)
		if math.Abs(readError) > 0.01 || math.Abs(costError) > []float64{1e-9, 0.025, 0.06}[policy] {
			t.Errorf("%v is further off than docs/cache.md says", cache.Policy(policy))
		}
	}
	matchCount := 0
	for _, costs := range policyCostsByTrace {
		if slices.Index(costs[0][:], slices.Min(costs[0][:])) == slices.Index(costs[1][:], slices.Min(costs[1][:])) {
			matchCount++
		}
	}
	t.Logf(
		"%d requests; the cheapest policy is the true one in %d of %d conversations",
		len(lines),
		matchCount,
		len(traces),
	)
	if matchCount*10 < len(traces)*8 {
		t.Error("the replay picks the wrong policy too often")
	}
}
