package store

import (
	"context"
	"slices"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// ResyncOptions makes an import replace all previously synced aggregates of Table in Window. No incoming row may have
// the identity of a stored row.
type ResyncOptions struct {
	snapshot.SyncMetadata
	Window snapshot.TimeWindow
}

// SyncedPeriod is the day range of one segment of synced aggregates.
type SyncedPeriod struct {
	*snapshot.SyncMetadata
	FirstDay, LastDay calendar.Day
	// Live is true if the API has received requests for these days.
	Live bool
}

// ListSyncedPeriods returns the day ranges of the synced segments in timeZone.
func (s *Store) ListSyncedPeriods(timeZone string) (periods []SyncedPeriod) {
	state := s.getState()
	for _, seg := range state.Segments {
		if seg.SyncMetadata == nil {
			continue
		}
		syncedPeriod := SyncedPeriod{SyncMetadata: seg.SyncMetadata}
		syncedPeriod.FirstDay, syncedPeriod.LastDay = seg.GetDayRange(timeZone)
		if timeZone != seg.SyncMetadata.Boundaries.TimeZone {
			// An aggregate has the timestamp of its first request; its last request can be on the next day in timeZone.
			syncedPeriod.LastDay++
		}
		if !syncedPeriod.IsDistinct {
			syncedPeriod.Live = seg.HasSharedDay(&state.WALTraffic)
			for _, otherSegment := range state.Segments {
				syncedPeriod.Live = syncedPeriod.Live ||
					otherSegment.ImportID == snapshot.APIImportID && seg.HasSharedDay(&otherSegment.TrafficSummary)
			}
		}
		periods = append(periods, syncedPeriod)
	}
	slices.SortFunc(periods, func(a, b SyncedPeriod) int { return int(a.FirstDay - b.FirstDay) })
	return periods
}

// rejectSyncedDays rejects new rows on days that have synced aggregates, because they cannot be deduplicated against
// them.
func (s *Store) rejectSyncedDays(addedSegments []*snapshot.Segment, record *Import) error {
	for _, aggregateSegment := range s.getState().ListSegments() {
		for _, seg := range addedSegments {
			if aggregateSegment.SyncMetadata != nil && aggregateSegment.HasSharedDay(&seg.TrafficSummary) {
				firstDay, lastDay := aggregateSegment.GetSharedDays(&seg.TrafficSummary)
				return usererror.Newf(
					"%s: %s to %s are stored already as daily sums of %s, so its requests would count twice: "+
						"import it into another data directory, or give --overlap both if it holds other traffic",
					record.Name,
					firstDay,
					lastDay,
					aggregateSegment.SyncMetadata.Table,
				)
			}
		}
	}
	return nil
}

// validateSegments sets SyncMetadata on addedSegments, and rejects them if they would double-count or lose stored
// usage.
func (r *ResyncOptions) validateSegments(
	addedSegments, storedSegments []*snapshot.Segment,
	overlapPolicy resolve.OverlapPolicy,
) error {
	if len(addedSegments) == 0 {
		return usererror.Newf("there are no sums of %s, and so nothing to replace its period with", r.Table)
	}
	r.IsDistinct = overlapPolicy == resolve.KeepBoth
	for _, aggregateSegment := range addedSegments {
		aggregateSegment.SyncMetadata = &r.SyncMetadata
		if aggregateSegment.FirstMicros < r.Window.From || aggregateSegment.LastMicros >= r.Window.Until {
			return usererror.Newf("the sums of %s reach outside the period that they are to replace", r.Table)
		}
		for _, seg := range storedSegments {
			if r.IsDistinct || r.shouldReplace(seg) || !aggregateSegment.HasSharedDay(&seg.TrafficSummary) {
				continue
			}
			description := "requests"
			if seg.SyncMetadata != nil {
				description = "sums of " + seg.SyncMetadata.Table
			}
			firstDay, lastDay := aggregateSegment.GetSharedDays(&seg.TrafficSummary)
			return usererror.Newf("%s from %s to %s are stored already, and sums cannot be matched with them: "+
				"sync other days, undo their import, or give --overlap both if %s holds other traffic", description, firstDay, lastDay, r.Table)
		}
	}
	return r.validateTimeZone(storedSegments)
}

func (r *ResyncOptions) shouldReplace(seg *snapshot.Segment) bool {
	return seg.SyncMetadata != nil && seg.SyncMetadata.Table == r.Table
}

// validateTimeZone rejects a window that would split a day aggregated in another time zone.
func (r *ResyncOptions) validateTimeZone(storedSegments []*snapshot.Segment) error {
	var otherZoneTraffic snapshot.TrafficSummary
	isSplit := false
	for _, seg := range storedSegments {
		if r.shouldReplace(seg) && seg.SyncMetadata.Boundaries.TimeZone != r.Boundaries.TimeZone {
			isWithinSegment := func(boundaryMicros int64) bool {
				return seg.FirstMicros < boundaryMicros && boundaryMicros < seg.LastMicros+usage.MicrosPerDay
			}
			otherZoneTraffic.MergeSummary(seg.TrafficSummary)
			isSplit = isSplit || isWithinSegment(r.Window.From) || isWithinSegment(r.Window.Until)
		}
	}
	if !isSplit {
		return nil
	}
	firstDay, lastDay := otherZoneTraffic.GetDayRange(r.Boundaries.TimeZone)
	return usererror.Newf(
		"the stored sums of %s are of days in another time zone, and cannot be replaced in part; sync it once with --from %s --to %s",
		r.Table,
		firstDay,
		lastDay+1,
	)
}

// replaceAggregates adds the removal of the replaced aggregates to a change. A segment that extends outside the window
// is rewritten with only the rows outside it.
func (s *Store) replaceAggregates(
	ctx context.Context,
	resyncOptions *ResyncOptions,
	record *Import,
	change *pendingChange,
) error {
	replacedSegments := slices.DeleteFunc(s.getState().ListSegments(), func(seg *snapshot.Segment) bool {
		return !resyncOptions.shouldReplace(seg) || !resyncOptions.Window.HasOverlap(&seg.TrafficSummary)
	})
	if err := s.segmentWriter.reapplyErasures(replacedSegments, change.addedSegments); err != nil {
		return err
	}
	change.changeLog.segments = slices.Clone(change.addedSegments)
	for _, seg := range replacedSegments {
		firstAddedIndex := len(change.addedSegments)
		removedRowCount := int64(seg.GetActiveRows().Len())
		if seg.FirstMicros < resyncOptions.Window.From || seg.LastMicros >= resyncOptions.Window.Until {
			isOutsideWindow := func(_ *snapshot.Segment, _ uint32, row *usage.Record) bool {
				return row.GetInt(usage.Timestamp) < resyncOptions.Window.From ||
					row.GetInt(usage.Timestamp) >= resyncOptions.Window.Until
			}
			err := s.segmentWriter.rewriteSegments(ctx, []*snapshot.Segment{seg}, change, isOutsideWindow)
			if err != nil {
				return err
			}
		}
		for _, retainedSegment := range change.addedSegments[firstAddedIndex:] {
			removedRowCount -= int64(retainedSegment.GetActiveRows().Len())
		}
		change.droppedSegments = append(change.droppedSegments, seg)
		change.changeLog.needsReset = true
		replacedCount := min(removedRowCount, record.Accepted)
		record.Accepted -= replacedCount
		record.Replaced += replacedCount
		record.IsPermanent = record.IsPermanent || removedRowCount > 0
	}
	return nil
}
