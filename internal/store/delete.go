package store

import (
	"context"
	"slices"
	"strings"

	"tokenmargin/internal/money"
	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// DeletionKind is the Import.Kind of a deletion in the import history.
const DeletionKind = "deletion"

// maxListedIDs is the maximum length of DeletionResult.RemainingIDs.
const maxListedIDs = 5

// DeleteOptions selects the rows with ID or, if ID is empty, the rows of Source in Window.
type DeleteOptions struct {
	ID     string
	Source string
	Window snapshot.TimeWindow
	DryRun bool
}

// DeletionResult reports what a deletion removes from the totals.
type DeletionResult struct {
	RequestCount int64 `json:"requests"`
	// Cost is the total cost of the priced requests.
	Cost                 money.Amount `json:"cost"`
	UnpricedRequestCount int64        `json:"unpriced_requests"`
	// RemainingRequestCount counts selected requests that remain in the totals through another record of the same
	// call.
	RemainingRequestCount int64 `json:"remaining_requests"`
	// RemainingIDs holds up to maxListedIDs ids of those records.
	RemainingIDs []string `json:"remaining_ids,omitempty"`
	// RowCount is the number of selected rows, including those that were already dead.
	RowCount int64 `json:"-"`
}

// DeleteRows marks the selected rows as dead, adds an undoable entry to the import history, and sets the id and period
// of record. It stores nothing if no row is selected.
func (s *Store) DeleteRows(ctx context.Context, record *Import, options DeleteOptions) (DeletionResult, error) {
	unlock, err := s.lockAndFlushWAL(ctx)
	if err != nil {
		return DeletionResult{}, err
	}
	defer unlock()
	edit := s.newEdit()
	selectedRows, selectedRequestCount, err := s.selectForDeletion(ctx, record, options)
	if err != nil || len(selectedRows) == 0 {
		return DeletionResult{}, err
	}
	record.ID, err = s.getNextImportID(ctx)
	if err != nil {
		return DeletionResult{}, err
	}
	change := &pendingChange{changeLog: changeLog{needsReset: true}}
	edit.markDead(selectedRows, snapshot.GetDeletionCause(record.ID))
	var deletion DeletionResult
	err = edit.replayLiveRows(ctx, selectedRows, nil, change)
	if err == nil {
		deletion, err = edit.measureDeletion()
	}
	if err == nil {
		err = edit.stageChanges(change)
	}
	deletion.RowCount = selectedRows.CountRows()
	deletion.RemainingRequestCount = max(0, selectedRequestCount-deletion.RequestCount)
	if deletion.RemainingRequestCount == 0 {
		deletion.RemainingIDs = nil
	}
	if err != nil || options.DryRun {
		change.discardFiles(s.dir)
		record.ID = 0
		return deletion, err
	}
	record.Kind = DeletionKind
	record.Replaced = deletion.RequestCount
	change.entries = append(change.entries, manifest.Entry{
		Kind:  kindImport,
		Key:   manifest.FormatNumericKey(record.ID),
		Value: record,
	})
	return deletion, s.commitChange(change)
}

// selectForDeletion returns the matching rows and their request count, and sets the period of record. It includes dead
// rows, which another undo could otherwise restore.
func (s *Store) selectForDeletion(
	ctx context.Context,
	record *Import,
	options DeleteOptions,
) (selectedRows snapshot.RowSets, requestCount int64, err error) {
	fields := usage.FieldSet(1<<usage.Requests | 1<<usage.Timestamp | 1<<usage.Source)
	isSelected := func(record *usage.Record) bool {
		return record.GetText(usage.Source) == options.Source &&
			snapshot.TimeRanges{options.Window}.ContainsTime(record.GetInt(usage.Timestamp))
	}
	if options.ID != "" {
		fields |= 1 << usage.ID
		isSelected = func(record *usage.Record) bool { return record.GetText(usage.ID) == options.ID }
	}
	var period snapshot.TrafficSummary
	for _, seg := range s.getState().ListSegments() {
		if options.ID == "" && !options.Window.HasOverlap(&seg.TrafficSummary) {
			continue
		}
		err := s.files.ReadFields(
			seg,
			fields,
			seg.DeletedRows.Complement(seg.RowCount),
			func(row uint32, record *usage.Record) error {
				if !isSelected(record) {
					return nil
				}
				selectedRows.AddRow(snapshot.RowLocation{SegmentID: seg.ID, Row: row})
				period.AddRecord(record)
				if !seg.AbsentRows.HasRow(row) {
					requestCount += record.GetInt(usage.Requests)
				}
				return nil
			},
		)
		if err != nil {
			return nil, 0, err
		}
	}
	record.FirstTimestamp, record.LastTimestamp = period.GetPeriod()
	return selectedRows, requestCount, ctx.Err()
}

// measureDeletion totals the rows that an edit marks as dead, minus those that it adds or restores.
func (e *segmentEdit) measureDeletion() (deletion DeletionResult, err error) {
	addRows := func(seg *snapshot.Segment, rows segment.RowSet, sign int64) error {
		return e.store.files.ReadRecords(seg, rows, func(_ uint32, record *usage.Record) error {
			deletion.addRecord(record, sign, e.store.options.CostEvaluator)
			return nil
		})
	}
	for segmentID, updatedSegment := range e.changedSegments {
		baselineDeadRows := updatedSegment.GetAllRows()
		if baselineSegment := e.baselineSegments[segmentID]; baselineSegment != nil {
			baselineDeadRows = baselineSegment.DeadRows
		}
		if err := addRows(updatedSegment, updatedSegment.DeadRows.Subtract(baselineDeadRows), 1); err != nil {
			return deletion, err
		}
		if err := addRows(updatedSegment, baselineDeadRows.Subtract(updatedSegment.DeadRows), -1); err != nil {
			return deletion, err
		}
	}
	slices.Sort(deletion.RemainingIDs)
	return deletion, nil
}

func (d *DeletionResult) addRecord(record *usage.Record, sign int64, costEvaluator resolve.CostEvaluator) {
	requestCount := sign * record.GetInt(usage.Requests)
	d.RequestCount += requestCount
	if sign < 0 && record.HasField(usage.ID) && len(d.RemainingIDs) < maxListedIDs &&
		!slices.Contains(d.RemainingIDs, record.GetText(usage.ID)) {
		d.RemainingIDs = append(d.RemainingIDs, strings.Clone(record.GetText(usage.ID)))
	}
	var cost money.Amount
	isPriced := false
	if costEvaluator != nil {
		cost, isPriced = costEvaluator.GetCost(record)
	}
	if isPriced { // An overflow must not prevent the deletion of the rows that cause it.
		d.Cost, isPriced = resolve.AddCosts(d.Cost, cost.MulInt(sign))
	}
	if !isPriced {
		d.UnpricedRequestCount += requestCount
	}
}
