package snapshot

import (
	"slices"
	"strings"
	"sync"
	"time"
)

// RollupBoundaries are the values at which a rollup must split requests, because the rate or the day changes there.
type RollupBoundaries struct {
	// PromptSizes are the thresholds of long-prompt rates, ascending.
	PromptSizes []int64 `json:"prompt_sizes"`
	// Minutes are the minutes of the UTC day at which rates change, ascending. They apply to models whose name
	// contains one of TimedModelNames.
	Minutes         []int    `json:"minutes"`
	TimedModelNames []string `json:"timed_names"`
	// TimeZone is an IANA name, or empty for UTC.
	TimeZone string `json:"time_zone"`
}

// IncludesBoundaries reports whether aggregates split at b are also split at every boundary of other.
func (b *RollupBoundaries) IncludesBoundaries(other *RollupBoundaries) bool {
	return b.TimeZone == other.TimeZone && isSubset(other.PromptSizes, b.PromptSizes) &&
		isSubset(other.Minutes, b.Minutes) &&
		isSubset(other.TimedModelNames, b.TimedModelNames)
}

func isSubset[T comparable](candidates, superset []T) bool {
	return !slices.ContainsFunc(candidates, func(v T) bool { return !slices.Contains(superset, v) })
}

var locationCache sync.Map

// GetLocation returns the location of TimeZone.
func (b RollupBoundaries) GetLocation() (*time.Location, error) {
	if zone, isCached := locationCache.Load(b.TimeZone); isCached {
		return zone.(*time.Location), nil
	}
	zone, err := time.LoadLocation(b.TimeZone)
	if err == nil {
		locationCache.Store(b.TimeZone, zone)
	}
	return zone, err
}

// HasTimedRate reports whether the rate of model may change within a day.
func (b *RollupBoundaries) HasTimedRate(model string) bool {
	model = strings.ToLower(model)
	return slices.ContainsFunc(b.TimedModelNames, func(name string) bool { return strings.Contains(model, name) })
}

// SyncMetadata describes the aggregates that a remote engine computed from a table's requests.
type SyncMetadata struct {
	Table string `json:"table"`
	// Boundaries are those at which the aggregates were split. Changing them requires a new sync.
	Boundaries RollupBoundaries `json:"cuts"`
	// IsDistinct is true if other usage on the same days is known to be different traffic.
	IsDistinct bool `json:"beside,omitempty"`
}
