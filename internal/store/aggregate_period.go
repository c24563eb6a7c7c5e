package store

import (
	"maps"
	"slices"
	"time"

	"tokenmargin/internal/store/match"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

const (
	// noAggregationPeriod is the AggregationPeriod of aggregates that cover no fixed period, such as the calls of one
	// agent run.
	noAggregationPeriod = -1
	// monthPeriod represents a calendar month.
	monthPeriod = 28 * usage.MicrosPerDay
	// dayOrMonthPeriod applies if all aggregates are dated the first day of one month. They are treated as monthly
	// against single requests, so that the import reports a conflict, and as daily against daily aggregates.
	dayOrMonthPeriod = monthPeriod + 1
	// minDayMicros is the length of the day on which daylight saving time begins.
	minDayMicros         = usage.MicrosPerDay - 3600*usage.MicrosPerSecond
	maxTrackedTimestamps = 100_000
)

// periodDetector infers an input's aggregation period, which no format specifies, from its timestamps.
type periodDetector struct {
	timestamps map[int64]bool
	// hasUnalignedAggregate and hasUnalignedRow are true if an aggregate, or any row, is not on a 15-minute boundary.
	hasUnalignedAggregate, hasUnalignedRow bool
	hasMultiRequestAggregate               bool
}

func (d *periodDetector) addRecord(record *usage.Record) {
	isAggregate := record.HasField(usage.SumPromptTokens)
	if !isAggregate && d.hasUnalignedRow {
		return
	}
	timestampMicros := record.GetInt(usage.Timestamp)
	isUnaligned := timestampMicros%match.QuarterHourMicros != 0
	d.hasUnalignedRow = d.hasUnalignedRow || isUnaligned
	if !isAggregate {
		return
	}
	d.hasUnalignedAggregate = d.hasUnalignedAggregate || isUnaligned
	d.hasMultiRequestAggregate = d.hasMultiRequestAggregate || record.GetInt(usage.Requests) > 1
	if !isUnaligned && len(d.timestamps) < maxTrackedTimestamps {
		if d.timestamps == nil {
			d.timestamps = map[int64]bool{}
		}
		d.timestamps[timestampMicros] = true
	}
}

func (d *periodDetector) mergeDetector(other *periodDetector) {
	if d.timestamps == nil {
		d.timestamps = map[int64]bool{}
	}
	maps.Copy(d.timestamps, other.timestamps)
	d.hasUnalignedAggregate = d.hasUnalignedAggregate || other.hasUnalignedAggregate
	d.hasUnalignedRow = d.hasUnalignedRow || other.hasUnalignedRow
	d.hasMultiRequestAggregate = d.hasMultiRequestAggregate || other.hasMultiRequestAggregate
}

// getPeriod returns the AggregationPeriod: the minimum interval between aggregates if it is under a day, a week or a
// month if all intervals match one, and otherwise a day.
func (d *periodDetector) getPeriod(zone *time.Location) int64 {
	const microsPerWeek = 7 * usage.MicrosPerDay
	if d.hasUnalignedAggregate || d.hasUnalignedRow && !d.hasMultiRequestAggregate && len(d.timestamps) > 0 {
		return noAggregationPeriod
	}
	timestamps := slices.Sorted(maps.Keys(d.timestamps))
	if len(timestamps) == 1 && isMonthStart(timestamps[0], zone) {
		return dayOrMonthPeriod
	}
	if len(timestamps) < 2 {
		return 0
	}
	minInterval := timestamps[1] - timestamps[0]
	isWeekly := len(timestamps) > 2
	isMonthly := true
	for i, timestampMicros := range timestamps {
		// Adding 14 hours covers every time zone.
		isMonthly = isMonthly && time.UnixMicro(timestampMicros).UTC().Add(14*time.Hour).Day() == 1
		if i > 0 {
			interval := timestampMicros - timestamps[i-1]
			minInterval = min(minInterval, interval)
			isWeekly = isWeekly && (interval+usage.MicrosPerDay/2)/usage.MicrosPerDay == 7
		}
	}
	switch {
	case minInterval < minDayMicros:
		return minInterval
	case isMonthly:
		return monthPeriod
	case isWeekly:
		return microsPerWeek
	}
	return 0
}

func isMonthStart(timestampMicros int64, zone *time.Location) bool {
	date := match.NormalizeDate(timestampMicros, zone)
	return date%usage.MicrosPerDay == 0 && time.UnixMicro(date).UTC().Day() == 1
}

// arePeriodsCompatible reports whether aggregates with periods a and b and the same start can cover the same interval.
// All periods under a day are compatible, because they are overestimated for sparse files.
func arePeriodsCompatible(a, b int64) bool {
	isPartOfDay := func(period int64) bool { return period > 0 && period < usage.MicrosPerDay }
	isDayOrMonth := func(period int64) bool { return period == 0 || period == monthPeriod }
	return a == b || isPartOfDay(a) && isPartOfDay(b) ||
		a == dayOrMonthPeriod && isDayOrMonth(b) || b == dayOrMonthPeriod && isDayOrMonth(a)
}

// isPeriodKnown reports whether the period can be inferred. It is false for a single timestamp that is not midnight,
// which is assumed to have the stored aggregate's period.
func (d *periodDetector) isPeriodKnown(zone *time.Location) bool {
	if len(d.timestamps) == 1 {
		for timestampMicros := range d.timestamps {
			return match.NormalizeDate(timestampMicros, zone)%usage.MicrosPerDay == 0
		}
	}
	return d.getPeriod(zone) != noAggregationPeriod
}

func getPeriodName(period int64) string {
	switch {
	case period >= monthPeriod:
		return "a month"
	case period > usage.MicrosPerDay:
		return "a week"
	case period > 0:
		return "a part of a day"
	}
	return "a day"
}

// getPeriodEnd returns the end of the period that starts at timestampMicros. It uses calendar days in zone if the
// start is midnight there, and otherwise in UTC.
func getPeriodEnd(timestampMicros, period int64, zone *time.Location) int64 {
	if period > 0 && period < usage.MicrosPerDay {
		return timestampMicros + period
	}
	start := time.UnixMicro(timestampMicros).UTC()
	if match.NormalizeDate(timestampMicros, zone) != timestampMicros {
		start = start.In(zone)
	}
	if period >= monthPeriod {
		day := start.Add(14 * time.Hour) // The month's first day in any time zone.
		return timestampMicros + day.AddDate(0, 1, 0).UnixMicro() - day.UnixMicro()
	}
	return start.AddDate(0, 0, int(max(1, period/usage.MicrosPerDay))).UnixMicro()
}

// AggregateLiveOverlap is an import of aggregates whose period later received live requests.
type AggregateLiveOverlap struct {
	ImportID int64
	Window   snapshot.TimeWindow
}

// ListAggregateLiveOverlaps compares the time ranges of whole files, so it can report aggregates of unrelated traffic.
// Aggregates imported after the live requests cause an overlap conflict instead.
func (s *Store) ListAggregateLiveOverlaps(zone *time.Location) (overlaps []AggregateLiveOverlap) {
	state := s.getState()
	segments := state.ListSegments()
	for i, aggregateSegment := range segments {
		if aggregateSegment.IsLive() || aggregateSegment.IsDistinct || aggregateSegment.SyncMetadata != nil ||
			aggregateSegment.AggregationPeriod == noAggregationPeriod ||
			!aggregateSegment.GetFields().HasField(usage.SumPromptTokens) ||
			aggregateSegment.GetActiveRows().IsEmpty() {
			continue
		}
		period := snapshot.TimeWindow{
			From:  aggregateSegment.FirstMicros,
			Until: getPeriodEnd(aggregateSegment.LastMicros, aggregateSegment.AggregationPeriod, zone),
		}
		var liveTraffic snapshot.TrafficSummary
		if period.HasOverlap(&state.WALTraffic) {
			liveTraffic.MergeSummary(state.WALTraffic)
		}
		for _, laterSegment := range segments[i+1:] {
			if laterSegment.IsLive() && period.HasOverlap(&laterSegment.TrafficSummary) &&
				!laterSegment.GetActiveRows().IsEmpty() {
				liveTraffic.MergeSummary(laterSegment.TrafficSummary)
			}
		}
		if len(liveTraffic.Sources) > 0 {
			overlaps = append(overlaps, AggregateLiveOverlap{
				ImportID: aggregateSegment.ImportID,
				Window: snapshot.TimeWindow{
					From:  max(period.From, liveTraffic.FirstMicros),
					Until: min(period.Until, liveTraffic.LastMicros+1),
				},
			})
		}
	}
	return slices.Compact(overlaps)
}
