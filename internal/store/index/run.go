// Package index finds stored requests by identity. It keeps hashes in sorted,
// immutable files called runs, all of which can be rebuilt from Parquet.
package index

import (
	"math/bits"
	"os"
	"sort"
	"unsafe"

	"github.com/edsrzf/mmap-go"

	"tokenmargin/internal/store/disk"
)

// A stored entry is a key, followed by the check bits and the row's offset in the run.
const (
	offsetBits = 28
	// MaxRows is the maximum number of rows that one run can cover.
	MaxRows = 1 << offsetBits
)

type storedEntry struct{ key, checkAndOffset uint64 }

// SegmentSpan is a segment that a run covers.
type SegmentSpan struct {
	Segment  uint32 `json:"segment"`
	RowCount uint32 `json:"rows"`
}

// Run describes one index file.
type Run struct {
	disk.FileInfo
	Spans []SegmentSpan `json:"spans"`
}

// Len is the number of entries.
func (r Run) Len() int { return int(r.Size / int64(unsafe.Sizeof(storedEntry{}))) }

// computeStartOffsets returns the offset of each span's first row, followed by the total row count.
func computeStartOffsets(spans []SegmentSpan) []uint32 {
	offsets := make([]uint32, len(spans)+1)
	for i, span := range spans {
		offsets[i+1] = offsets[i] + span.RowCount
	}
	return offsets
}

// Reader searches a run through a memory map.
type Reader struct {
	Run
	path         string
	startOffsets []uint32
	mapping      mmap.MMap
	entries      []storedEntry
}

// Open memory-maps run. The caller must have verified its checksum.
func Open(dir *disk.Dir, run Run) (*Reader, error) {
	reader := &Reader{Run: run, path: dir.GetPath(run.Name), startOffsets: computeStartOffsets(run.Spans)}
	return reader, reader.RemapFile()
}

// RemapFile maps the file again to release the resident pages, which bounds a scan's memory use.
func (r *Reader) RemapFile() error {
	if err := r.Close(); err != nil || r.Len() == 0 {
		return err
	}
	file, err := os.Open(r.path)
	if err != nil {
		return err
	}
	defer file.Close()
	r.mapping, err = mmap.Map(file, mmap.RDONLY, 0)
	if err != nil {
		return err
	}
	r.entries = unsafe.Slice((*storedEntry)(unsafe.Pointer(&r.mapping[0])), r.Len())
	return nil
}

// Close unmaps the run.
func (r *Reader) Close() error {
	r.entries = nil
	if r.mapping == nil {
		return nil
	}
	return r.mapping.Unmap()
}

// FindEntries appends the entries with key to matches. The search starts at *searchHint and stores its end position
// there, which makes lookups of ascending keys cheap.
func (r *Reader) FindEntries(key uint64, searchHint *int, matches []Entry) []Entry {
	i := r.findLowerBound(key, *searchHint)
	for ; i < len(r.entries) && r.entries[i].key == key; i++ {
		matches = append(matches, r.decodeEntry(i))
	}
	*searchHint = i
	return matches
}

func (r *Reader) decodeEntry(i int) Entry {
	packedEntry := r.entries[i]
	rowOffset := uint32(packedEntry.checkAndOffset % MaxRows)
	spanIndex := sort.Search(len(r.Spans), func(i int) bool { return r.startOffsets[i+1] > rowOffset })
	return Entry{
		Key:       packedEntry.key,
		CheckBits: packedEntry.checkAndOffset >> offsetBits,
		Segment:   r.Spans[spanIndex].Segment,
		Row:       rowOffset - r.startOffsets[spanIndex],
	}
}

// interpolationSteps is enough to get within a cache line of a key from any start position.
const interpolationSteps = 4

// interpolatePosition returns a position closer to key. Hashes are uniformly distributed, so the difference between
// two keys predicts the distance between their positions.
func (r *Reader) interpolatePosition(key uint64, position int) int {
	currentKey := r.entries[position].key
	targetEstimate, _ := bits.Mul64(key, uint64(len(r.entries)))
	currentEstimate, _ := bits.Mul64(currentKey, uint64(len(r.entries)))
	return max(0, min(position+int(targetEstimate)-int(currentEstimate), len(r.entries)-1))
}

// MarkPresentKeys sets isPresent[i] if the run contains the key of entries[i]. It interleaves the searches, so that
// their cache misses overlap.
func (r *Reader) MarkPresentKeys(entries []Entry, isPresent []bool) {
	var positions [64]int
	for len(entries) > 0 && len(r.entries) > 0 {
		n := min(len(entries), len(positions))
		for range interpolationSteps + 1 {
			for i, entry := range entries[:n] {
				positions[i] = r.interpolatePosition(entry.Key, positions[i])
			}
		}
		for i, entry := range entries[:n] {
			position := r.findLowerBound(entry.Key, positions[i])
			isPresent[i] = isPresent[i] || position < len(r.entries) && r.entries[position].key == entry.Key
		}
		entries = entries[n:]
		isPresent = isPresent[n:]
	}
}

// findLowerBound returns the position of the first entry whose key is at least key.
func (r *Reader) findLowerBound(key uint64, position int) int {
	entries := r.entries
	if len(entries) == 0 {
		return 0
	}
	position = min(position, len(entries)-1)
	for range interpolationSteps {
		nextPosition := r.interpolatePosition(key, position)
		if max(nextPosition-position, position-nextPosition) < 4 {
			break
		}
		position = nextPosition
	}
	low := position
	high := position
	for step := 1; low > 0 && entries[low-1].key >= key; step *= 2 {
		high = low
		low = max(low-step, 0)
	}
	for step := 1; high < len(entries) && entries[high].key < key; step *= 2 {
		low = high + 1
		high = min(high+step, len(entries))
	}
	return low + sort.Search(high-low, func(i int) bool { return entries[low+i].key >= key })
}

// maxInMemoryRunEntries is the largest run that NewRunSource loads into memory.
const maxInMemoryRunEntries = 16 << 10

// NewRunSource returns run as an EntrySource. A large file is mapped again for each partition, which bounds memory
// use.
func NewRunSource(dir *disk.Dir, run Run) (EntrySource, error) {
	if run.Len() > maxInMemoryRunEntries {
		return runSource{dir: dir, run: run}, nil
	}
	reader, err := Open(dir, run)
	if err != nil {
		return nil, err
	}
	buffer := NewSpillBuffer(dir)
	for i := range reader.entries {
		buffer.buffer.AppendItem(reader.entries[i].key, reader.decodeEntry(i))
	}
	return buffer, reader.Close()
}

type runSource struct {
	dir *disk.Dir
	run Run
}

func (s runSource) ReadPartition(partition int, destination []Entry) ([]Entry, error) {
	reader, err := Open(s.dir, s.run)
	if err != nil {
		return nil, err
	}
	for i := reader.findLowerBound(uint64(partition)<<(64-disk.PartitionBits), 0); i < len(reader.entries) && disk.GetPartition(reader.entries[i].key) == partition; i++ {
		destination = append(destination, reader.decodeEntry(i))
	}
	return destination, reader.Close()
}
