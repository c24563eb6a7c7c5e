package drivers

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/usage"
)

// subjectKey identifies a feature, or an account on a plan.
type subjectKey struct{ key, plan string }

// callCounter holds the call counts of one subject.
type callCounter struct {
	pricedCalls, unpricedCalls CallCounts
	// salt makes task keys distinct across subjects that share a task.
	salt uint64
}

// selectCallCounts returns the priced or unpriced counts for a request, and the salted key of its task.
func (c *callCounter) selectCallCounts(request *ledger.Request) (calls *CallCounts, taskKey uint64) {
	if request.IsUnpriced() {
		return &c.unpricedCalls, request.TaskHash ^ ^c.salt
	}
	return &c.pricedCalls, request.TaskHash ^ c.salt
}

// callAccumulator holds the state of one request scan.
type callAccumulator struct {
	countersBySubject map[subjectKey]*callCounter
	seenTaskKeys      map[uint64]struct{}
	// lookupCache holds the most recently used counter, indexed by request kind or payer number.
	lookupCache []counterCacheEntry
}

type counterCacheEntry struct {
	counter *callCounter
	account *ledger.Account
	day     calendar.Day
}

const callFields usage.FieldSet = 1<<usage.TaskID | 1<<usage.Attempt

// countCalls counts tasks, steps and repeats per feature if isGroupedByFeature is set, and otherwise per account and
// plan.
func countCalls(
	ctx context.Context,
	scope *analytics.Scope,
	isGroupedByFeature bool,
) (map[subjectKey]*callCounter, error) {
	analysisName := "calls by account"
	getCounter := (*callAccumulator).getAccountCounter
	if isGroupedByFeature {
		analysisName = "calls by feature"
		getCounter = (*callAccumulator).getFeatureCounter
	}
	result, err := analytics.ComputeIncremental(
		ctx,
		scope,
		analysisName,
		func(scope *analytics.Scope, previousResult callScanResult) (callScanResult, error) {
			accumulator := &callAccumulator{
				countersBySubject: map[subjectKey]*callCounter{},
				seenTaskKeys:      map[uint64]struct{}{},
			}
			for subject, previous := range previousResult.countersBySubject {
				accumulator.countersBySubject[subject] = new(*previous)
			}
			err := scope.ForEachRequest(ctx, callFields, func(request *ledger.Request) {
				requestCount := request.CoreCounts[usage.Requests]
				switch {
				case requestCount == 0:
				case request.Kind.Attempt != "":
					callCounts, _ := getCounter(accumulator, request).selectCallCounts(request)
					callCounts.RepeatCount += requestCount
				case request.TaskHash != 0:
					callCounts, taskKey := getCounter(accumulator, request).selectCallCounts(request)
					previousTaskCount := len(accumulator.seenTaskKeys)
					if _, previous := slices.BinarySearch(previousResult.sortedTaskKeys, taskKey); !previous {
						accumulator.seenTaskKeys[taskKey] = struct{}{}
					}
					callCounts.TaskCount += int64(len(accumulator.seenTaskKeys) - previousTaskCount)
					callCounts.StepCount += requestCount
				}
			})
			return callScanResult{
				countersBySubject: accumulator.countersBySubject,
				sortedTaskKeys:    slices.Sorted(maps.Keys(accumulator.seenTaskKeys)),
			}, err
		},
	)
	return result.countersBySubject, err
}

// callScanResult holds the cumulative counters and the sorted task keys first seen in one scan. The next incremental
// scan starts from it.
type callScanResult struct {
	countersBySubject map[subjectKey]*callCounter
	sortedTaskKeys    []uint64
}

func (c *callAccumulator) getFeatureCounter(request *ledger.Request) *callCounter {
	cacheEntry := c.getCacheEntry(request.Kind.Index)
	if cacheEntry.counter == nil {
		cacheEntry.counter = c.getOrCreateCounter(subjectKey{
			key: cmp.Or(request.Dimensions.Feature, analytics.NoneKey),
		})
	}
	return cacheEntry.counter
}

func (c *callAccumulator) getAccountCounter(request *ledger.Request) *callCounter {
	cacheEntry := c.getCacheEntry(request.Payer.Index)
	if cacheEntry.account != request.Account || cacheEntry.day != request.Day {
		*cacheEntry = counterCacheEntry{
			counter: c.getOrCreateCounter(subjectKey{key: request.Account.GetKey(), plan: request.GetPlanName()}),
			account: request.Account,
			day:     request.Day,
		}
	}
	return cacheEntry.counter
}

func (c *callAccumulator) getCacheEntry(index int) *counterCacheEntry {
	for len(c.lookupCache) <= index {
		c.lookupCache = append(c.lookupCache, counterCacheEntry{})
	}
	return &c.lookupCache[index]
}

func (c *callAccumulator) getOrCreateCounter(subject subjectKey) *callCounter {
	counter := c.countersBySubject[subject]
	if counter == nil {
		const saltMultiplier = 0x9e3779b97f4a7c15 // The multiplier is odd, so all salts are distinct.
		counter = &callCounter{salt: uint64(len(c.countersBySubject)) * saltMultiplier}
		c.countersBySubject[subject] = counter
	}
	return counter
}
