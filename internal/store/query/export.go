package query

import (
	"cmp"
	"context"
	"crypto/rand"
	dbsql "database/sql"
	"fmt"
	"io"
	"os"
	"slices"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
	"tokenmargin/sql"
)

// exportQuery holds the template parameters of sql/export.sql.
type exportQuery struct {
	Requests                RequestRelation
	Quantities, OtherFields []usage.Field
	From, Until             int64
	Path                    string
}

// ExportRequests writes the deduplicated requests in period to output as one Parquet file with all columns, and
// returns the row count. It writes nothing unless all requests could be read.
func (r *Reader) ExportRequests(
	ctx context.Context,
	period RequestFilter,
	output io.Writer,
) (rowCount int64, err error) {
	segments, release, err := r.PinFlushedSegments(ctx)
	if err != nil {
		return 0, err
	}
	defer release()
	until := cmp.Or(period.Until, calendar.MaxDay.ToTime().UnixMicro())
	requests, err := r.BuildRelation(slices.DeleteFunc(segments, func(seg *snapshot.Segment) bool {
		return seg.LastMicros < period.From || seg.FirstMicros >= until
	}), usage.PublicFields)
	if err != nil {
		return 0, err
	}
	query := exportQuery{
		Requests:    requests,
		Quantities:  slices.Collect(usage.QuantityFields.IterateFields()),
		OtherFields: slices.Collect((usage.PublicFields &^ usage.QuantityFields).IterateFields()),
		From:        period.From,
		Until:       until,
	}
	var fileName string
	err = r.engine.RunInParallel(func(db *dbsql.DB, tempDirectory string) error {
		fileName = tempDirectory + "/" + rand.Text()
		query.Path = r.dir.GetPath(fileName)
		err := db.QueryRowContext(ctx, sql.RenderQuery("export", query)).Scan(&rowCount)
		if err != nil {
			r.dir.RemoveBestEffort(fileName)
		}
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("export requests: %w", err)
	}
	defer r.dir.RemoveBestEffort(fileName)
	file, err := os.Open(r.dir.GetPath(fileName))
	if err != nil {
		return 0, err
	}
	defer file.Close()
	_, err = io.Copy(output, file)
	return rowCount, err
}
