package segment

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// newRandomRecord includes zero values, because a billed cost of 0 and a failed task must not be read back as null.
func newRandomRecord(random *rand.Rand) (record usage.Record) {
	record.Reset()
	for field := range usage.AllFields.IterateFields() {
		switch n := random.Int64N(3); {
		case random.IntN(3) == 0 && !RequiredFields.HasField(field):
		case field.GetKind() == usage.KindText:
			record.SetText(field, fmt.Sprint(field, "é", random.IntN(500)))
		case field.GetKind() == usage.KindDecimal:
			record.SetDecimal(field, money.MustParse("0.000000000000000001").MulInt(n*1e18-n))
		case field.GetKind() == usage.KindBool:
			record.SetInt(field, n%2)
		default:
			record.SetInt(field, n*random.Int64N(1e15))
		}
	}
	return record.Clone()
}

func TestEveryFieldRoundTrips(t *testing.T) {
	path := filepath.Join(t.TempDir(), "usage.parquet")
	file, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	random := rand.New(rand.NewPCG(1, 2))
	writer := NewWriter(file, usage.AllFields)
	records := make([]usage.Record, 3*seekThresholdRows)
	for i := range records {
		records[i] = newRandomRecord(random)
		if err := writer.AddRecord(&records[i]); err != nil {
			t.Fatal(err)
		}
		if i == 1000 && writer.Flush() != nil {
			t.Fatal("cannot end a row group")
		}
	}
	if err := writer.Close(); err != nil {
		t.Fatal(err)
	}
	var sparseRows RowSet
	for _, row := range []uint32{0, 1000, 1001, 2 * seekThresholdRows, 3*seekThresholdRows - 1} {
		sparseRows.AddRow(row)
	}
	for _, selectedRows := range []RowSet{sparseRows, sparseRows.Complement(uint32(len(records)))} {
		visitedCount := 0
		err := ReadRecords(path, usage.AllFields, selectedRows, func(row uint32, record *usage.Record) error {
			visitedCount++
			if !selectedRows.HasRow(row) || !reflect.DeepEqual(record.Clone(), records[row]) {
				t.Fatalf("row %d is\n%+v; expected\n%+v", row, record.Clone(), records[row])
			}
			return nil
		})
		if err != nil || visitedCount != selectedRows.Len() {
			t.Fatalf("read %d of %d rows: %v", visitedCount, selectedRows.Len(), err)
		}
	}
}
