package store

import (
	"context"
	"maps"
	"slices"

	"tokenmargin/internal/money"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// maxChangeLogRows is the size above which a full read is cheaper than applying the changes.
const maxChangeLogRows = 1 << 20

// changeLog holds the segments and records added or retracted since the subscriber's last ReadChanges call. Flushes
// and compactions do not change totals, so they are not logged.
type changeLog struct {
	// needsReset is true if the subscriber must do a full read.
	needsReset                bool
	segments                  []*snapshot.Segment
	records, retractedRecords [][]byte
}

func (l *changeLog) appendChanges(changes changeLog) {
	l.segments = append(l.segments, changes.segments...)
	l.records = append(l.records, changes.records...)
	l.retractedRecords = append(l.retractedRecords, changes.retractedRecords...)
	if l.needsReset || changes.needsReset || len(l.records)+len(l.retractedRecords) > maxChangeLogRows {
		*l = changeLog{needsReset: true}
	}
}

// SubscriberID identifies one of the two independent readers of the store's changes.
type SubscriberID int

// Subscriber ids.
const (
	// HistorySubscriber reads all requests.
	HistorySubscriber SubscriberID = iota
	// RecentSubscriber needs low latency, so it does not wait for cross-source duplicate detection.
	RecentSubscriber
	subscriberCount
)

// HasChanges reports whether subscriber has unread changes.
func (s *Store) HasChanges(subscriber SubscriberID) bool {
	return s.publisher.hasChanges(subscriber)
}

// ReadChangesOptions configures ReadChanges.
type ReadChangesOptions struct {
	Subscriber SubscriberID
	Boundaries snapshot.RollupBoundaries
	// SinceMicros skips the segments that end before this time.
	SinceMicros int64
	// IsFullRead requests all data. OnReset is called before any full read, including one forced because the change
	// log is unusable.
	IsFullRead bool
	OnReset    func()
	// Scan, if set, also receives the individual requests of the segments. Together with the buckets of WAL and
	// retracted records, this covers each request once.
	Scan *SegmentScan
}

// SegmentScan selects the requests in Window from the segments that have any of Fields.
type SegmentScan struct {
	Window snapshot.TimeWindow
	Fields usage.FieldSet
	Visit  func(*query.Request)
}

// ReadChanges passes all acknowledged changes since the subscriber's last call to consumer. After an error, the next
// call must set IsFullRead.
func (s *Store) ReadChanges(ctx context.Context, options ReadChangesOptions, consumer query.BucketConsumer) error {
	_, release, err := s.pinFlushedState(ctx, func(state *snapshot.State) bool {
		// Cross-source duplicates are detected only during a flush.
		return options.Subscriber == HistorySubscriber &&
			canHaveCrossSourceDuplicates(state.WALTraffic, maps.Values(state.Segments))
	})
	if err != nil {
		return err
	}
	defer release()
	state, log := s.publisher.takeChanges(options.Subscriber)
	// Unread segments may have been removed by compaction.
	if options.IsFullRead || log.needsReset ||
		slices.ContainsFunc(log.segments, func(seg *snapshot.Segment) bool { return state.Segments[seg.ID] == nil }) {
		options.OnReset()
		log = changeLog{segments: state.ListSegments()}
		for row, record := range state.WALRecords {
			if !state.WALDeadRows.HasRow(uint32(row)) {
				log.records = append(log.records, record)
			}
		}
	}
	if segmentScan := options.Scan; segmentScan != nil {
		scannedSegments := slices.DeleteFunc(slices.Clone(log.segments), func(seg *snapshot.Segment) bool {
			return !segmentScan.Window.HasOverlap(&seg.TrafficSummary) || seg.GetFields()&segmentScan.Fields == 0
		})
		if len(scannedSegments) > 0 {
			err := s.Reader.ScanSegments(
				ctx,
				scannedSegments,
				options.Boundaries,
				segmentScan.Window,
				segmentScan.Fields,
				segmentScan.Visit,
			)
			if err != nil {
				return err
			}
		}
	}
	log.segments = slices.DeleteFunc(log.segments, func(seg *snapshot.Segment) bool {
		return seg.LastMicros < options.SinceMicros
	})
	if len(log.segments) > 0 {
		if err := s.Reader.RollUpSegments(ctx, log.segments, options.Boundaries, consumer); err != nil {
			return err
		}
	}
	return money.CatchOverflow(func() error {
		if err := query.AggregateWALRecords(log.records, options.Boundaries, consumer, 1); err != nil {
			return err
		}
		return query.AggregateWALRecords(log.retractedRecords, options.Boundaries, consumer, -1)
	})
}
