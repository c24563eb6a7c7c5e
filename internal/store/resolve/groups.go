package resolve

import (
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"slices"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// RowStore lets a resolver read the rows that it compares and append the rows that it merges.
type RowStore interface {
	ReadRows(segmentID uint32, rows segment.RowSet, visit func(uint32, *usage.Record) error) error
	GetOrigin(segmentID uint32) snapshot.SegmentOrigin
	AppendMerged(*usage.Record) (snapshot.RowLocation, error)
	// FlushMerged makes the merged rows readable.
	FlushMerged() error
}

// CandidateRow is a row location with its decoded record.
type CandidateRow struct {
	snapshot.RowLocation
	isStored bool
	Record   usage.Record
}

// RowGroups collects rows by key and then yields the records of each key together. Each segment is read once, and the
// records spill to disk if necessary.
type RowGroups struct {
	rowsBySegment map[uint32][]groupedRow
	RowCount      int
}

type groupedRow struct {
	key      uint64
	row      uint32
	isStored bool
}

// addRow must be called at most once per row. key must be a hash.
func (g *RowGroups) addRow(key uint64, location snapshot.RowLocation, isStored bool) {
	if g.rowsBySegment == nil {
		g.rowsBySegment = map[uint32][]groupedRow{}
	}
	g.rowsBySegment[location.SegmentID] = append(g.rowsBySegment[location.SegmentID], groupedRow{
		key:      key,
		row:      location.Row,
		isStored: isStored,
	})
	g.RowCount++
}

// AddPair creates a group of one incoming and one stored row.
func (g *RowGroups) AddPair(incoming, stored snapshot.RowLocation) {
	const oddMultiplier = 0x9e3779b97f4a7c15 // Distributes the keys uniformly and keeps them distinct.
	key := (uint64(incoming.SegmentID)<<32 | uint64(incoming.Row)) * oddMultiplier
	g.addRow(key, incoming, false)
	g.addRow(key, stored, true)
}

// GroupVisitor receives rows in location order. They are valid only during the call.
type GroupVisitor func(incoming, stored []*CandidateRow) error

// DrainGroups calls visit for every group and empties g.
func (g *RowGroups) DrainGroups(ctx context.Context, dir *disk.Dir, rows RowStore, visit GroupVisitor) error {
	if g.RowCount == 0 {
		return nil
	}
	buffer := disk.NewSpillBuffer[byte](dir)
	defer buffer.Discard()
	for _, segmentID := range slices.Sorted(maps.Keys(g.rowsBySegment)) {
		if err := cmp.Or(ctx.Err(), spillRecords(buffer, rows, segmentID, g.rowsBySegment[segmentID])); err != nil {
			return err
		}
	}
	*g = RowGroups{}
	var decoder groupDecoder
	var encoded []byte
	for partition := range disk.PartitionCount {
		var err error
		encoded, err = buffer.ReadPartition(partition, encoded[:0])
		if err != nil {
			return err
		}
		if err := cmp.Or(ctx.Err(), decoder.visitGroups(encoded, visit)); err != nil {
			return err
		}
	}
	return nil
}

// spilledHeaderSize is the size of a spilled record's header: key, segment, row, isStored flag and length.
const spilledHeaderSize = 8 + 4 + 4 + 1 + 4

func spillRecords(buffer *disk.SpillBuffer[byte], rows RowStore, segmentID uint32, groupedRows []groupedRow) error {
	slices.SortFunc(groupedRows, func(a, b groupedRow) int { return cmp.Compare(a.row, b.row) })
	var selectedRows segment.RowSet
	for _, row := range groupedRows {
		selectedRows.AddRow(row.row)
	}
	item := make([]byte, spilledHeaderSize, 256)
	return rows.ReadRows(segmentID, selectedRows, func(row uint32, record *usage.Record) error {
		currentRow := groupedRows[0]
		groupedRows = groupedRows[1:]
		item = record.AppendEncoded(item[:spilledHeaderSize])
		binary.LittleEndian.PutUint64(item, currentRow.key)
		binary.LittleEndian.PutUint32(item[8:], segmentID)
		binary.LittleEndian.PutUint32(item[12:], row)
		item[16] = 0
		if currentRow.isStored {
			item[16] = 1
		}
		binary.LittleEndian.PutUint32(item[17:], uint32(len(item)))
		buffer.AppendItems(currentRow.key, item)
		return buffer.SpillIfFull()
	})
}

// groupDecoder holds buffers that are reused across partitions.
type groupDecoder struct {
	items            []spilledItem
	candidates       []CandidateRow
	incoming, stored []*CandidateRow
}

type spilledItem struct {
	key    uint64
	offset int
}

func (d *groupDecoder) visitGroups(encoded []byte, visit GroupVisitor) error {
	d.items = d.items[:0]
	for offset := 0; offset < len(encoded); offset += int(binary.LittleEndian.Uint32(encoded[offset+17:])) {
		d.items = append(d.items, spilledItem{key: binary.LittleEndian.Uint64(encoded[offset:]), offset: offset})
	}
	slices.SortFunc(d.items, func(a, b spilledItem) int {
		return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.offset, b.offset))
	})
	for items := d.items; len(items) > 0; {
		itemCount := 1
		for itemCount < len(items) && items[itemCount].key == items[0].key {
			itemCount++
		}
		d.decodeGroup(encoded, items[:itemCount])
		if err := visit(d.incoming, d.stored); err != nil {
			return err
		}
		items = items[itemCount:]
	}
	return nil
}

func (d *groupDecoder) decodeGroup(encoded []byte, items []spilledItem) {
	d.candidates = slices.Grow(d.candidates[:0], len(items))[:len(items)]
	d.incoming = d.incoming[:0]
	d.stored = d.stored[:0]
	for i, item := range items {
		header := encoded[item.offset:]
		row := &d.candidates[i]
		row.SegmentID = binary.LittleEndian.Uint32(header[8:])
		row.Row = binary.LittleEndian.Uint32(header[12:])
		row.isStored = header[16] == 1
		usage.CurrentLayout.DecodeRecord(header[spilledHeaderSize:], &row.Record)
		if row.isStored {
			d.stored = append(d.stored, row)
		} else {
			d.incoming = append(d.incoming, row)
		}
	}
}
