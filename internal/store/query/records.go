package query

import (
	"context"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
	"tokenmargin/sql"
)

// RequestFilter selects the requests of a scan.
type RequestFilter struct {
	// From and Until are Unix microseconds. Until is unbounded if 0.
	From, Until int64
	// ID, if set, selects the requests with this id.
	ID string
	// PayerIDs, if not nil, selects the requests that have one of these ids in a payer field.
	PayerIDs []string
}

// Scan visits the selected requests in no particular order. The record is valid only during the call.
func (r *Reader) Scan(ctx context.Context, filter RequestFilter, visit func(*usage.Record) error) error {
	segments, release, err := r.PinFlushedSegments(ctx)
	if err != nil {
		return err
	}
	defer release()
	if filter.Until == 0 {
		filter.Until = calendar.MaxDay.ToTime().UnixMicro()
	}
	for _, seg := range segments {
		if seg.LastMicros < filter.From || seg.FirstMicros >= filter.Until {
			continue
		}
		rows, err := r.SelectRows(ctx, seg, filter)
		if err != nil {
			return err
		}
		err = r.files.ReadRecords(seg, rows, func(_ uint32, record *usage.Record) error {
			timestampMicros := record.GetInt(usage.Timestamp)
			if timestampMicros < filter.From || timestampMicros >= filter.Until {
				return nil
			}
			return visit(record)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// SelectRows returns the active rows of seg that match the ids in filter. It ignores the time range.
func (r *Reader) SelectRows(
	ctx context.Context,
	seg *snapshot.Segment,
	filter RequestFilter,
) (selectedRows segment.RowSet, err error) {
	if filter.ID == "" && filter.PayerIDs == nil {
		return seg.GetActiveRows(), ctx.Err()
	}
	requests, err := r.BuildRelation([]*snapshot.Segment{seg}, 1<<usage.ID|1<<usage.CustomerID|usage.FallbackIDFields)
	if err != nil {
		return nil, err
	}
	requests.HasRowLocations = true
	query := sql.RenderQuery("select_rows", struct {
		Requests RequestRelation
		ByID     bool
	}{Requests: requests, ByID: filter.ID != ""})
	var argument any = filter.PayerIDs
	if filter.ID != "" {
		argument = filter.ID
	}
	rows, err := manifest.QueryColumn[uint32](ctx, r.engine.GetMainDB(), query, argument)
	for _, row := range rows {
		selectedRows.AddRow(row)
	}
	return selectedRows, err
}
