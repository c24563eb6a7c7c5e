package store

import (
	"context"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"tokenmargin/internal/store/match"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// maxAggregationPeriod is the maximum time by which an aggregate can start before a row that it covers.
const maxAggregationPeriod = 32 * usage.MicrosPerDay

// sourceDimensions have source-specific values, so they are compared only within one source.
var sourceDimensions = [...]usage.Field{
	usage.UserID,
	usage.TeamID,
	usage.APIKeyID,
	usage.ServiceTier,
	usage.Region,
	usage.Provider,
	usage.Tags,
}

// trafficCoverage is the traffic that an aggregate or a single request may describe. Text fields are hashed, and 0 is
// a wildcard.
type trafficCoverage struct {
	family, customer, feature, source uint64
	dimensions                        [len(sourceDimensions)]uint64
	from, until                       int64
	// date is UTC midnight of the day for a daily aggregate, and otherwise 0.
	date int64
}

func (c *trafficCoverage) hasOverlap(other *trafficCoverage) bool {
	isCompatible := func(a, b uint64) bool { return a == 0 || b == 0 || a == b }
	switch {
	case c.date != 0 && other.date != 0 && c.date != other.date:
		return false
	case c.until <= other.from || other.until <= c.from:
		return false
	case !isCompatible(c.customer, other.customer) || !isCompatible(c.feature, other.feature):
		return false
	}
	return c.source != other.source || slices.EqualFunc(c.dimensions[:], other.dimensions[:], isCompatible)
}

// aggregateRow is a row that aggregates the requests of a period.
type aggregateRow struct {
	snapshot.RowLocation
	trafficCoverage
	// partner is an overlapping row from the other side. It is valid if hasPartner is true.
	partner      snapshot.RowLocation
	hasPartner   bool
	isReplaced   bool
	requestCount int64
}

// aggregateOverlapFinder finds incoming and stored rows that may count the same traffic because one side has
// aggregates.
type aggregateOverlapFinder struct {
	*batchImporter
	families match.FamilyCache
	// aggregatesByKey indexes one side's aggregates by model family, customer and UTC day. Each is also indexed under
	// anyCustomer.
	aggregatesByKey map[[3]uint64][]*aggregateRow
	aggregates      []*aggregateRow
	// partnerCache caches findPartner results for rows with many candidate aggregates.
	partnerCache map[trafficCoverage]*aggregateRow
}

const anyCustomer = 1

func (i *batchImporter) resolveOverlappingAggregates(ctx context.Context) error {
	importSegments := i.listImportSegments()
	window := snapshot.TimeRanges{snapshot.GetWindow(i.traffic.FirstMicros, i.traffic.LastMicros, maxAggregationPeriod)}
	storedSegments := slices.DeleteFunc(i.edit.listSegments(), func(seg *snapshot.Segment) bool {
		return seg.ImportID == i.record.ID || seg.SyncMetadata != nil ||
			!window.HasOverlap(seg.FirstMicros, seg.LastMicros)
	})
	if len(storedSegments) == 0 {
		return nil
	}
	err := (&aggregateOverlapFinder{batchImporter: i}).resolveIncomingAggregates(ctx, importSegments, storedSegments)
	if err != nil {
		return err
	}
	return (&aggregateOverlapFinder{batchImporter: i}).resolveStoredAggregates(ctx, importSegments, storedSegments)
}

// resolveIncomingAggregates compares the file's aggregates with all stored rows.
func (f *aggregateOverlapFinder) resolveIncomingAggregates(
	ctx context.Context,
	importSegments, storedSegments []*snapshot.Segment,
) error {
	aggregatesByCounts, err := f.indexAggregates(ctx, importSegments)
	if err != nil || len(f.aggregates) == 0 {
		return err
	}
	if err := f.replaceEqualRows(ctx, storedSegments, aggregatesByCounts); err != nil {
		return err
	}
	var coveredCount int64
	err = f.findOverlaps(ctx, storedSegments, func(row snapshot.RowLocation, requestCount int64, _ *aggregateRow) {
		coveredCount += requestCount
		f.AddDependency(row.SegmentID)
		if f.OverlapPolicy == resolve.KeepNew {
			f.SupersededRows.AddRow(row)
		}
	})
	f.addReplacementNote(coveredCount)
	evidence := fmt.Sprintf(
		"this file's sums, taken to cover %s each, cover %d stored requests",
		getPeriodName(f.edit.mergedOrigin.AggregationPeriod),
		coveredCount,
	)
	for _, aggregate := range f.aggregates {
		if aggregate.hasPartner {
			f.ApplyOverlapPolicy(
				f.getConflictKey(aggregate.partner, evidence),
				0,
				aggregate.RowLocation,
				aggregate.partner,
			)
		}
	}
	return err
}

// resolveStoredAggregates compares the file's remaining rows with the stored aggregates.
func (f *aggregateOverlapFinder) resolveStoredAggregates(
	ctx context.Context,
	importSegments, storedSegments []*snapshot.Segment,
) error {
	if _, err := f.indexAggregates(ctx, storedSegments); err != nil || len(f.aggregates) == 0 {
		return err
	}
	var pairs [][2]snapshot.RowLocation
	err := f.findOverlaps(ctx, importSegments, func(row snapshot.RowLocation, _ int64, aggregate *aggregateRow) {
		pairs = append(pairs, [2]snapshot.RowLocation{row, aggregate.RowLocation})
	})
	var coveredCount int64
	for _, aggregate := range f.aggregates {
		if !aggregate.hasPartner {
			continue
		}
		coveredCount += aggregate.requestCount
		if f.OverlapPolicy == resolve.KeepNew {
			f.AddDependency(aggregate.SegmentID)
			f.SupersededRows.AddRow(aggregate.RowLocation)
		}
	}
	f.addReplacementNote(coveredCount)
	evidence := fmt.Sprintf("the stored rows are sums of %d requests", coveredCount)
	for _, pair := range pairs {
		f.ApplyOverlapPolicy(f.getConflictKey(pair[1], evidence), 0, pair[0], pair[1])
	}
	return err
}

func (f *aggregateOverlapFinder) addReplacementNote(requestCount int64) {
	if f.OverlapPolicy == resolve.KeepNew && requestCount > 0 {
		f.record.Notes = append(
			f.record.Notes,
			fmt.Sprintf(
				"Where sums overlap other rows, it takes the place of %d stored requests, which no longer count.",
				requestCount,
			),
		)
	}
}

func (f *aggregateOverlapFinder) getConflictKey(
	storedLocation snapshot.RowLocation,
	evidence string,
) resolve.ConflictKey {
	return resolve.ConflictKey{
		Kind:     resolve.OverlappingAggregates,
		ImportID: f.edit.GetOrigin(storedLocation.SegmentID).ImportID,
		Evidence: evidence,
	}
}

// getCandidateRows returns the rows of seg that no earlier step has resolved.
func (f *aggregateOverlapFinder) getCandidateRows(seg *snapshot.Segment) segment.RowSet {
	if seg.ImportID == f.record.ID {
		return f.getUnresolvedRows(seg)
	}
	return seg.GetActiveRows().Subtract(f.SupersededRows[seg.ID]).Subtract(f.RepeatedRows[seg.ID])
}

func isPeriodAggregate(seg *snapshot.Segment, record *usage.Record) bool {
	return record.HasField(usage.SumPromptTokens) && seg.AggregationPeriod != noAggregationPeriod &&
		record.GetInt(usage.Timestamp)%match.QuarterHourMicros == 0
}

func hashField(record *usage.Record, field usage.Field) uint64 {
	if !record.HasField(field) {
		return 0
	}
	return xxh3.HashString(record.GetText(field))
}

func (f *aggregateOverlapFinder) getCoverage(seg *snapshot.Segment, record *usage.Record) trafficCoverage {
	// A single request covers its 15-minute interval, which is entirely inside or outside any period.
	from := record.GetInt(usage.Timestamp) / match.QuarterHourMicros * match.QuarterHourMicros
	coverage := trafficCoverage{
		family:   f.families.GetHash(record),
		customer: hashField(record, usage.CustomerID),
		feature:  hashField(record, usage.Feature),
		source:   hashField(record, usage.Source), from: from, until: from + match.QuarterHourMicros,
	}
	for i, field := range sourceDimensions {
		coverage.dimensions[i] = hashField(record, field)
	}
	if !isPeriodAggregate(seg, record) {
		// A request's tags are not comparable with an aggregate's dimensions.
		coverage.dimensions[len(coverage.dimensions)-1] = 0
		return coverage
	}
	coverage.until = getPeriodEnd(from, seg.AggregationPeriod, f.Zone)
	date := match.NormalizeDate(from, f.Zone)
	if arePeriodsCompatible(seg.AggregationPeriod, 0) &&
		date%usage.MicrosPerDay == 0 {
		coverage.date = date
	}
	return coverage
}

// getCountsKey returns a key that is equal for rows with the same date or time, model and token counts.
func (f *aggregateOverlapFinder) getCountsKey(record *usage.Record) [2]uint64 {
	return [2]uint64{
		uint64(match.NormalizeDate(record.GetInt(usage.Timestamp), f.Zone)),
		match.GetCountsShape(record, f.families.GetHash(record)),
	}
}

// indexAggregates indexes the unresolved aggregates of segments, and returns the incoming ones by getCountsKey.
func (f *aggregateOverlapFinder) indexAggregates(
	ctx context.Context,
	segments []*snapshot.Segment,
) (map[[2]uint64][]*aggregateRow, error) {
	f.aggregatesByKey = map[[3]uint64][]*aggregateRow{}
	f.partnerCache = map[trafficCoverage]*aggregateRow{}
	aggregatesByCounts := map[[2]uint64][]*aggregateRow{}
	for _, seg := range segments {
		if !seg.GetFields().HasField(usage.SumPromptTokens) || seg.AggregationPeriod == noAggregationPeriod {
			continue
		}
		rows, err := f.store.files.FilterRows(
			seg,
			1<<usage.Timestamp|1<<usage.SumPromptTokens,
			f.getCandidateRows(seg),
			func(record *usage.Record) bool {
				timestampMicros := record.GetInt(usage.Timestamp)
				return isPeriodAggregate(seg, record) && timestampMicros <= f.traffic.LastMicros &&
					getPeriodEnd(timestampMicros, seg.AggregationPeriod, f.Zone) > f.traffic.FirstMicros
			},
		)
		if err != nil {
			return nil, err
		}
		err = f.store.files.ReadRecords(seg, rows, func(row uint32, record *usage.Record) error {
			aggregate := &aggregateRow{SegmentID: seg.ID, Row: row, trafficCoverage: f.getCoverage(seg, record)}
			aggregate.requestCount = record.GetInt(usage.Requests)
			f.addAggregate(aggregate)
			if seg.ImportID == f.record.ID {
				aggregatesByCounts[f.getCountsKey(record)] = append(
					aggregatesByCounts[f.getCountsKey(record)],
					aggregate,
				)
			}
			return ctx.Err()
		})
		if err != nil {
			return nil, err
		}
	}
	return aggregatesByCounts, nil
}

func (f *aggregateOverlapFinder) addAggregate(aggregate *aggregateRow) {
	f.aggregates = append(f.aggregates, aggregate)
	for day := aggregate.from / usage.MicrosPerDay; day <= (aggregate.until-1)/usage.MicrosPerDay; day++ {
		for _, customer := range []uint64{aggregate.customer, anyCustomer} {
			key := [3]uint64{aggregate.family, customer, uint64(day)}
			f.aggregatesByKey[key] = append(f.aggregatesByKey[key], aggregate)
		}
	}
}

// visitNearbyRows calls visit for the unresolved rows of segments that may overlap the indexed aggregates' time range.
func (f *aggregateOverlapFinder) visitNearbyRows(
	ctx context.Context,
	segments []*snapshot.Segment,
	predicate func(timestampMicros int64) bool,
	visit func(*snapshot.Segment, snapshot.RowLocation, *usage.Record),
) error {
	var period snapshot.TrafficSummary
	for _, aggregate := range f.aggregates {
		period.IncludeRange(aggregate.from, aggregate.until, "")
	}
	for _, seg := range segments {
		marginMicros := usage.MicrosPerDay
		if seg.AggregationPeriod > usage.MicrosPerDay {
			marginMicros = maxAggregationPeriod
		}
		window := snapshot.TimeRanges{snapshot.GetWindow(period.FirstMicros, period.LastMicros, marginMicros)}
		if !window.HasOverlap(seg.FirstMicros, seg.LastMicros) {
			continue
		}
		rows, err := f.store.files.FilterRows(
			seg,
			1<<usage.Timestamp,
			f.getCandidateRows(seg),
			func(record *usage.Record) bool {
				return window.ContainsTime(record.GetInt(usage.Timestamp)) && predicate(record.GetInt(usage.Timestamp))
			},
		)
		if err != nil {
			return err
		}
		err = f.store.files.ReadRecords(seg, rows, func(row uint32, record *usage.Record) error {
			visit(seg, snapshot.RowLocation{SegmentID: seg.ID, Row: row}, record)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// replaceEqualRows replaces a stored row with an incoming aggregate that has the same date, model and counts. It is
// the same row parsed with a different time zone, customer or count column.
func (f *aggregateOverlapFinder) replaceEqualRows(
	ctx context.Context,
	storedSegments []*snapshot.Segment,
	aggregatesByCounts map[[2]uint64][]*aggregateRow,
) error {
	isAligned := func(timestampMicros int64) bool { return timestampMicros%match.QuarterHourMicros == 0 }
	return f.visitNearbyRows(
		ctx,
		storedSegments,
		isAligned,
		func(seg *snapshot.Segment, location snapshot.RowLocation, record *usage.Record) {
			key := f.getCountsKey(record)
			candidates := aggregatesByCounts[key]
			coverage := f.getCoverage(seg, record)
			if record.HasField(usage.Erased) {
				coverage = trafficCoverage{}
			}
			candidateIndex := slices.IndexFunc(candidates, func(aggregate *aggregateRow) bool {
				coverage.from = aggregate.from
				coverage.until = aggregate.until
				coverage.date = aggregate.date
				return coverage.hasOverlap(&aggregate.trafficCoverage)
			})
			if candidateIndex < 0 {
				return
			}
			aggregate := candidates[candidateIndex]
			aggregatesByCounts[key] = slices.Delete(candidates, candidateIndex, candidateIndex+1)
			aggregate.isReplaced = true
			f.AddDependency(location.SegmentID)
			if record.HasField(usage.Erased) {
				f.DiscardedRows.AddRow(aggregate.RowLocation)
				f.RepeatedRows.AddRow(location)
			} else {
				f.SupersededRows.AddRow(location)
				f.ReplacementRows.AddRow(aggregate.RowLocation)
			}
		},
	)
}

// findOverlaps assigns each indexed aggregate a partner among the rows of segments, and calls visit for each row that
// overlaps an aggregate.
func (f *aggregateOverlapFinder) findOverlaps(
	ctx context.Context,
	segments []*snapshot.Segment,
	visit func(row snapshot.RowLocation, requestCount int64, aggregate *aggregateRow),
) error {
	return f.visitNearbyRows(
		ctx,
		segments,
		func(int64) bool { return true },
		func(seg *snapshot.Segment, location snapshot.RowLocation, record *usage.Record) {
			// resolveIncomingAggregates has already compared these.
			if seg.ImportID == f.record.ID && isPeriodAggregate(seg, record) {
				return
			}
			if aggregate := f.findPartner(f.getCoverage(seg, record), location); aggregate != nil {
				visit(location, record.GetInt(usage.Requests), aggregate)
			}
		},
	)
}

// findPartner marks every aggregate that a row overlaps, and returns one of them or nil.
func (f *aggregateOverlapFinder) findPartner(
	coverage trafficCoverage,
	location snapshot.RowLocation,
) (partner *aggregateRow) {
	const (
		minCachedAggregates = 16
		maxCacheEntries     = 1 << 18
	)
	if cachedPartner, found := f.partnerCache[coverage]; found {
		return cachedPartner
	}
	customers := []uint64{coverage.customer, 0}
	if coverage.customer == 0 {
		customers = []uint64{anyCustomer}
	}
	aggregateCount := 0
	for day := coverage.from / usage.MicrosPerDay; day <= (coverage.until-1)/usage.MicrosPerDay; day++ {
		for _, customer := range customers {
			for _, aggregate := range f.aggregatesByKey[[3]uint64{coverage.family, customer, uint64(day)}] {
				aggregateCount++
				if aggregate.isReplaced || !aggregate.hasOverlap(&coverage) {
					continue
				}
				partner = aggregate
				if !aggregate.hasPartner {
					aggregate.partner = location
					aggregate.hasPartner = true
				}
			}
		}
	}
	if aggregateCount >= minCachedAggregates {
		if len(f.partnerCache) >= maxCacheEntries {
			clear(f.partnerCache)
		}
		f.partnerCache[coverage] = partner
	}
	return partner
}
