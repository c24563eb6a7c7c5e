package ledger

import (
	"cmp"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"context"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/usage"
)

// analysisCache is an LRU cache of scan results. It is discarded when the config changes.
type analysisCache struct {
	entryByKey *lru.Cache[string, *analysisCacheEntry]
}

type analysisCacheEntry struct {
	// computeLock guards the other fields, so that concurrent callers share one computation.
	computeLock *semaphore.Weighted
	fingerprint uint64
	result      any
}

func newAnalysisCache() *analysisCache {
	entryByKey, _ := lru.New[string, *analysisCacheEntry](maxCachedAnalyses) // Fails only for a size below 1.
	return &analysisCache{entryByKey: entryByKey}
}

// maxCachedAnalyses bounds memory: each combination of report and filter is a separate entry.
const maxCachedAnalyses = 48

// ComputeCached returns the cached result for key and the days [from, until), and calls compute only if the requests
// in that range have changed. key must encode every other input except the config. The result is shared and must not
// be modified.
func ComputeCached[T any](
	ctx context.Context,
	snapshot *Snapshot,
	key string,
	from, until calendar.Day,
	compute func() (T, error),
) (result T, err error) {
	from = max(from, snapshot.FirstDay)
	until = min(until, snapshot.LastDay+1)
	_, fingerprint, err := snapshot.Store.Reader.GetWindowStats(ctx, snapshot.Config.GetTimeWindow(from, until))
	if err != nil {
		return result, err
	}
	// A scan skips customers first seen after the snapshot was built, so the fingerprint includes the snapshot's
	// request count.
	for _, planUsage := range snapshot.UsageByPlan {
		for _, dailyUsage := range planUsage.Daily.SelectRange(from, until) {
			fingerprint += uint64(dailyUsage.CoreCounts[usage.Requests])
		}
	}
	cacheEntry := snapshot.analysisCache.getOrCreateEntry(from.String() + until.String() + key)
	if err := cacheEntry.computeLock.Acquire(ctx, 1); err != nil {
		return result, err
	}
	defer cacheEntry.computeLock.Release(1)
	if cachedResult, ok := cacheEntry.result.(T); ok && cacheEntry.fingerprint == fingerprint {
		return cachedResult, nil
	}
	result, err = compute()
	if err == nil {
		cacheEntry.result = result
		cacheEntry.fingerprint = fingerprint
	}
	return result, err
}

// ComputeIncremental is ComputeCached for an analysis that can be resumed. Live traffic changes only the last days, so
// the result of computePrefix for [from, LastDay-1) is cached separately, and computeSuffix processes the remaining
// days up to until. The prefix result is shared and must not be modified.
func ComputeIncremental[P, T any](
	ctx context.Context,
	snapshot *Snapshot,
	key string,
	from, until calendar.Day,
	computePrefix func(until calendar.Day) (P, error),
	computeSuffix func(prefixResult P, from calendar.Day) (T, error),
) (T, error) {
	return ComputeCached(ctx, snapshot, key, from, until, func() (result T, err error) {
		splitDay := max(from, min(until, snapshot.LastDay-1))
		prefixResult, err := ComputeCached(ctx, snapshot, "before "+key, from, splitDay, func() (P, error) {
			return computePrefix(splitDay)
		})
		if err != nil {
			return result, err
		}
		return computeSuffix(prefixResult, splitDay)
	})
}

func (c *analysisCache) getOrCreateEntry(key string) *analysisCacheEntry {
	if entry, exists := c.entryByKey.Get(key); exists {
		return entry
	}
	newEntry := &analysisCacheEntry{computeLock: semaphore.NewWeighted(1)}
	concurrentEntry, _, _ := c.entryByKey.PeekOrAdd(key, newEntry)
	return cmp.Or(concurrentEntry, newEntry)
}
