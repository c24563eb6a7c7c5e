package wal

import (
	"iter"

	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// Batch holds a batch's encoded records and the metadata that the WAL needs.
type Batch struct {
	Rows     [][]byte
	Entries  []index.Entry // Sorted by key; Row is relative to the batch.
	PartRows segment.RowSet
	traffic  snapshot.TrafficSummary
	columns  usage.FieldSet
}

func newBatch(expectedRowCount int) Batch {
	return Batch{Rows: make([][]byte, 0, expectedRowCount), Entries: make([]index.Entry, 0, expectedRowCount)}
}

// ParseBatch returns the batch of the encoded records in chunks, which it references.
func ParseBatch(expectedRowCount int, chunks ...[]byte) Batch {
	batch := newBatch(expectedRowCount)
	var record usage.Record
	for _, remainingBytes := range chunks {
		for len(remainingBytes) > 0 {
			nextBytes := usage.CurrentLayout.DecodeRecord(remainingBytes, &record)
			batch.AddRecord(&record, remainingBytes[:len(remainingBytes)-len(nextBytes)])
			remainingBytes = nextBytes
		}
	}
	index.SortEntries(batch.Entries)
	return batch
}

// ParseWithBatchKey is like ParseBatch, and replaces the usage.BatchKey of each record that has one.
func ParseWithBatchKey(batchKey string, expectedRowCount int, chunks ...[]byte) Batch {
	batch := newBatch(expectedRowCount)
	chunkBytes := 0
	for _, chunk := range chunks {
		chunkBytes += len(chunk)
	}
	encoded := make([]byte, 0, chunkBytes)
	for record := range DecodeRecords(chunks...) {
		if record.HasField(usage.BatchKey) {
			record.SetText(usage.BatchKey, batchKey)
		}
		offset := len(encoded)
		encoded = record.AppendEncoded(encoded)
		batch.AddRecord(record, encoded[offset:])
	}
	index.SortEntries(batch.Entries)
	return batch
}

// DecodeRecords yields the records in chunks. Each is valid only until the next.
func DecodeRecords(chunks ...[]byte) iter.Seq[*usage.Record] {
	return func(yield func(*usage.Record) bool) {
		var record usage.Record
		for _, remainingBytes := range chunks {
			for len(remainingBytes) > 0 {
				remainingBytes = usage.CurrentLayout.DecodeRecord(remainingBytes, &record)
				if !yield(&record) {
					return
				}
			}
		}
	}
}

// AddRecord appends a record and its encoding, and leaves its entries unsorted.
func (b *Batch) AddRecord(record *usage.Record, encoded []byte) {
	row := uint32(len(b.Rows))
	b.Rows = append(b.Rows, encoded)
	b.Entries = append(b.Entries, index.NewEntry(record, record.ComputeFingerprint(), PendingSegmentID, row))
	if record.HasField(usage.Span) {
		b.Entries = append(b.Entries, index.NewTraceEntry(record, PendingSegmentID, row))
	}
	if record.HasField(usage.ResponsePart) {
		b.PartRows.AddRow(row)
	}
	b.traffic.AddRecord(record)
	b.columns |= record.GetFields()
}

// ReadEncodedRows calls visit for each of rows, which index encoded.
func ReadEncodedRows(encoded [][]byte, rows segment.RowSet, visit func(uint32, *usage.Record) error) error {
	var record usage.Record
	for row := range rows.IterateRows() {
		usage.CurrentLayout.DecodeRecord(encoded[row], &record)
		if err := visit(row, &record); err != nil {
			return err
		}
	}
	return nil
}
