package latency

import (
	"maps"
	"math"
	"slices"
	"sort"

	"tokenmargin/analytics/report"
)

const (
	pageSize = 1024
	// pagedValueLimit is about 70 minutes in milliseconds. Larger values are rare and sparse, so they are not stored
	// in pages.
	pagedValueLimit = 1 << 22
	// maxSparseEntries is the number of distinct values from which pages justify their memory.
	maxSparseEntries = 1024
)

// Histogram counts non-negative integers exactly. Its size depends on the range of the values, not on their number.
// The zero value is empty.
type Histogram struct {
	sparseCounts map[int32]int64
	pages        []*[pageSize]uint32
}

// AddValue increments the count of value.
func (h *Histogram) AddValue(value int32) {
	if value >= pagedValueLimit || len(h.sparseCounts) < maxSparseEntries {
		if h.sparseCounts == nil {
			h.sparseCounts = map[int32]int64{}
		}
		h.sparseCounts[value]++
		return
	}
	pageIndex := int(value / pageSize)
	if pageIndex >= len(h.pages) {
		h.pages = append(h.pages, make([]*[pageSize]uint32, pageIndex+1-len(h.pages))...)
	}
	if h.pages[pageIndex] == nil {
		h.pages[pageIndex] = new([pageSize]uint32)
	}
	h.pages[pageIndex][value%pageSize]++
}

// BuildDistribution returns the distribution of the added values.
func (h *Histogram) BuildDistribution() Distribution {
	var sparseCounts, pagedCounts cumulativeCounts
	for _, value := range slices.Sorted(maps.Keys(h.sparseCounts)) {
		sparseCounts.appendValue(value, h.sparseCounts[value])
	}
	for pageIndex, page := range h.pages {
		for i := 0; page != nil && i < pageSize; i++ {
			if page[i] > 0 {
				pagedCounts.appendValue(int32(pageIndex*pageSize+i), int64(page[i]))
			}
		}
	}
	return Distribution{sparseCounts, pagedCounts}
}

// cumulativeCounts holds ascending values; counts[i] is the number of samples <= values[i].
type cumulativeCounts struct {
	values     []int32
	counts     []int64
	totalCount int64
}

func (c *cumulativeCounts) appendValue(value int32, count int64) {
	c.totalCount += count
	c.values = append(c.values, value)
	c.counts = append(c.counts, c.totalCount)
}

// Distribution is a multiset of values. Appending one Distribution to another merges them.
type Distribution []cumulativeCounts

// CountValues returns the number of values, including duplicates.
func (d Distribution) CountValues() (valueCount int64) {
	for i := range d {
		valueCount += d[i].totalCount
	}
	return valueCount
}

// GetValueAtRank returns the value at the 1-based rank in ascending order, or NaN if rank is out of range.
func (d Distribution) GetValueAtRank(rank int64) report.Number {
	if rank < 1 || rank > d.CountValues() {
		return report.Number(math.NaN())
	}
	return report.Number(sort.Search(math.MaxInt32, func(value int) bool {
		var cumulativeCount int64
		for i := range d {
			if upperIndex, _ := slices.BinarySearch(d[i].values, int32(value+1)); upperIndex > 0 {
				cumulativeCount += d[i].counts[upperIndex-1]
			}
		}
		return cumulativeCount >= rank
	}))
}

// GetPercentile uses the nearest-rank method: rank = ceil(percentile * count / 100).
func (d Distribution) GetPercentile(percentile int64) report.Number {
	return d.GetValueAtRank((percentile*d.CountValues() + 99) / 100)
}
