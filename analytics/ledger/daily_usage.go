package ledger

import (
	"cmp"
	"slices"
	"sort"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// DailyUsage is the usage of one UsageDimensions value on one day. It is kept small because there are millions.
type DailyUsage struct {
	Day             calendar.Day
	DimensionsIndex int32
	CoreCounts      [usage.CoreFieldCount]int64
	extended        *extendedUsage // Immutable, so it can be shared between rows.
}

type extendedUsage struct {
	counts                    [usage.QuantityCount - usage.CoreFieldCount]int64
	billedCost, estimatedCost money.Amount
}

// NewDailyUsage returns a row with counts and the costs reported in the logs.
func NewDailyUsage(
	day calendar.Day,
	dimensionsIndex int32,
	counts *usage.Counts,
	billedCost, estimatedCost money.Amount,
) DailyUsage {
	dailyUsage := DailyUsage{
		Day:             day,
		DimensionsIndex: dimensionsIndex,
		CoreCounts:      [usage.CoreFieldCount]int64(counts[:]),
	}
	var extendedBits int64
	for _, n := range counts[usage.CoreFieldCount:] {
		extendedBits |= n
	}
	if extendedBits != 0 || !billedCost.IsZero() || !estimatedCost.IsZero() {
		dailyUsage.extended = &extendedUsage{
			counts:        [usage.QuantityCount - usage.CoreFieldCount]int64(counts[usage.CoreFieldCount:]),
			billedCost:    billedCost,
			estimatedCost: estimatedCost,
		}
	}
	return dailyUsage
}

// GetCounts returns all quantities, both core and extended.
func (u *DailyUsage) GetCounts() (counts usage.Counts) {
	*(*[usage.CoreFieldCount]int64)(counts[:]) = u.CoreCounts
	if u.extended != nil {
		copy(counts[usage.CoreFieldCount:], u.extended.counts[:])
	}
	return counts
}

// GetReportedCosts returns the billed and estimated costs reported in the logs.
func (u *DailyUsage) GetReportedCosts() (billedCost, estimatedCost money.Amount) {
	if u.extended == nil {
		return money.Zero, money.Zero
	}
	return u.extended.billedCost, u.extended.estimatedCost
}

// AddUsage adds the counts and costs of other to the receiver.
func (u *DailyUsage) AddUsage(other *DailyUsage) {
	for field := range u.CoreCounts {
		u.CoreCounts[field] += other.CoreCounts[field]
	}
	if u.extended == nil || other.extended == nil {
		u.extended = cmp.Or(u.extended, other.extended)
		return
	}
	sum := extendedUsage{
		counts:        u.extended.counts,
		billedCost:    u.extended.billedCost.Add(other.extended.billedCost),
		estimatedCost: u.extended.estimatedCost.Add(other.extended.estimatedCost),
	}
	for field := range sum.counts {
		sum.counts[field] += other.extended.counts[field]
	}
	u.extended = nil
	if sum != (extendedUsage{}) {
		u.extended = new(sum)
	}
}

func (u *DailyUsage) getSortKey() int64 { return int64(u.Day)<<32 | int64(u.DimensionsIndex) }

// DailyUsageList is sorted by Day and DimensionsIndex.
type DailyUsageList []DailyUsage

// SelectRange returns the rows of the days [from, until).
func (l DailyUsageList) SelectRange(from, until calendar.Day) DailyUsageList {
	return l[l.searchDay(from):l.searchDay(max(from, until))]
}

func (l DailyUsageList) searchDay(day calendar.Day) int {
	low := 0
	high := len(l)
	for low < high {
		if mid := (low + high) / 2; l[mid].Day < day {
			low = mid + 1
		} else {
			high = mid
		}
	}
	return low
}

// mergeTail merges the rows from index sortedCount onward into the sorted prefix. It sums rows with the same Day and
// DimensionsIndex and drops rows that sum to zero. It also returns the first day that changed.
func (l DailyUsageList) mergeTail(sortedCount int, scratch *mergeScratch) (DailyUsageList, calendar.Day) {
	firstChangedDay := calendar.MaxDay
	firstInsertedDay := calendar.MaxDay
	addedRows := l[sortedCount:]
	l = l[:sortedCount]
	for i := range addedRows { // Fast path: live traffic mostly updates existing rows in place.
		dailyUsage := &addedRows[i]
		firstChangedDay = min(firstChangedDay, dailyUsage.Day)
		if dailyUsage.CoreCounts[usage.Requests] <= 0 || !l[:sortedCount].addToExisting(dailyUsage) {
			l = append(l, *dailyUsage)
			firstInsertedDay = min(firstInsertedDay, dailyUsage.Day)
		}
	}
	start := l[:sortedCount].searchDay(firstInsertedDay)
	scratch.tail = append(scratch.tail[:0], l[start:]...)
	tail := scratch.tail
	sortItems := scratch.sortItems[:0]
	for i := range tail {
		sortItems = append(sortItems, sortItem{sortKey: tail[i].getSortKey(), index: int32(i)})
	}
	scratch.sortItems = sortItems
	slices.SortFunc(sortItems, func(a, b sortItem) int { return cmp.Compare(a.sortKey, b.sortKey) })
	l = l[:start]
	for i := 0; i < len(sortItems); {
		sum := tail[sortItems[i].index]
		for i++; i < len(sortItems) && sortItems[i].sortKey == sortItems[i-1].sortKey; i++ {
			sum.AddUsage(&tail[sortItems[i].index])
		}
		if sum.CoreCounts != [usage.CoreFieldCount]int64{} || sum.extended != nil {
			l = append(l, sum)
		}
	}
	return l, firstChangedDay
}

// addToExisting adds the given row to the row with the same Day and DimensionsIndex, and reports whether one exists.
func (l DailyUsageList) addToExisting(dailyUsage *DailyUsage) bool {
	if len(l) == 0 || l[len(l)-1].getSortKey() < dailyUsage.getSortKey() {
		return false
	}
	i := sort.Search(len(l), func(i int) bool { return l[i].getSortKey() >= dailyUsage.getSortKey() })
	if l[i].getSortKey() == dailyUsage.getSortKey() {
		l[i].AddUsage(dailyUsage)
	}
	return l[i].getSortKey() == dailyUsage.getSortKey()
}

// mergeScratch holds buffers reused across merges. Sorting small keys and copying each row once is faster than sorting
// the rows.
type mergeScratch struct {
	tail      DailyUsageList
	sortItems []sortItem
}

type sortItem struct {
	sortKey int64
	index   int32
}
