package billingfile

import (
	"tokenmargin/ingest/connector/stripe"
	"tokenmargin/ingest/schema"
	"tokenmargin/ingest/tabular"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usererror"
)

// stripeLoader is a tabular.Visitor that counts and spools Stripe objects, so that a file that exceeds
// MaxRecords is rejected before any object is decoded.
type stripeLoader struct {
	reader      *stripe.Reader
	spool       schema.Spool
	recordCount int
}

func (*stripeLoader) SkipRow() {}

func (l *stripeLoader) VisitRow(line int64, row value.Object) (err error) {
	l.reader.FindObjects(line, row, func(object value.Object) bool {
		err = l.addObject(line, object)
		return err == nil
	})
	if err == nil && l.reader.Errors.IsFull() {
		return l.reader.Errors
	}
	return err
}

func (l *stripeLoader) addObject(line int64, object value.Object) error {
	if stripe.IsRecord(object) {
		l.recordCount++
	}
	if err := checkRecordCount(l.recordCount); err != nil {
		return err
	}
	l.spool.BeginRow(line)
	for i := range object.Members {
		l.spool.AppendMember(&object.Members[i])
	}
	return l.spool.EndRow()
}

func (l *stripeLoader) RejectRow(line int64, reason string) error {
	l.reader.Errors.AddErrorf("line %d: the row %s", line, reason)
	if l.reader.Errors.IsFull() {
		return l.reader.Errors
	}
	return nil
}

func readStripeObjects(table *tabular.Table, reader *stripe.Reader, tempDirectory string) error {
	loader := &stripeLoader{reader: reader, spool: schema.Spool{TempDirectory: tempDirectory}}
	defer loader.spool.Close()
	if err := table.VisitRows(loader); err != nil {
		return err
	}
	var arena value.Arena
	err := loader.spool.ReadRows(func(line int64, members []value.Member) bool {
		arena.Reset()
		reader.AddObjects(line, arena.NewObject(members))
		return !reader.Errors.IsFull() && reader.CountBufferedRecords() <= MaxRecords
	})
	if err != nil {
		return err
	}
	if err := checkRecordCount(reader.CountBufferedRecords()); err != nil {
		return err
	}
	reader.FinishInput()
	if len(reader.Errors)+reader.CountRecords()+len(reader.SkippedCountByReason) == 0 {
		return schema.SkippableError{
			Err:    usererror.Newf("the input contains 0 invoices and 0 other Stripe objects; expected at least 1"),
			Reason: "it lists nothing",
		}
	}
	return reader.Errors.ToError()
}
