package disk

import (
	"os"
	"slices"
	"unsafe"
)

// Items are partitioned by the top bits of their key, so that each partition can be sorted in the CPU cache and no
// step needs all items in memory.
const (
	PartitionBits  = 8
	PartitionCount = 1 << PartitionBits
)

// spillThresholdBytes is the buffered size at which a SpillBuffer writes to its file.
const spillThresholdBytes = 24 << 20

// GetPartition returns the partition of a hash.
func GetPartition(key uint64) int { return int(key >> (64 - PartitionBits)) }

// SpillBuffer collects items by partition in bounded memory. T must hold no pointer.
// One goroutine appends; afterwards several may read.
type SpillBuffer[T any] struct {
	dir            *Dir
	bufferedItems  [PartitionCount][]T
	bufferedCount  int
	spilledExtents [PartitionCount][]extent
	name           string
	file           *os.File
	fileSize       int64
}

type extent struct {
	offset    int64
	itemCount int
}

// NewSpillBuffer returns an empty buffer. The caller must Discard it.
func NewSpillBuffer[T any](dir *Dir) *SpillBuffer[T] { return &SpillBuffer[T]{dir: dir} }

// AppendItem adds item to the partition of key. The caller must then call SpillIfFull.
func (b *SpillBuffer[T]) AppendItem(key uint64, item T) {
	partition := &b.bufferedItems[GetPartition(key)]
	*partition = append(*partition, item)
	b.bufferedCount++
}

// AppendItems is like AppendItem, for items that must stay contiguous.
func (b *SpillBuffer[T]) AppendItems(key uint64, items []T) {
	partition := &b.bufferedItems[GetPartition(key)]
	*partition = append(*partition, items...)
	b.bufferedCount += len(items)
}

// SpillIfFull writes the buffered items to a temporary file if they reach spillThresholdBytes.
func (b *SpillBuffer[T]) SpillIfFull() error {
	var item T
	if b.bufferedCount*int(unsafe.Sizeof(item)) < spillThresholdBytes {
		return nil
	}
	if b.name == "" {
		b.name = b.dir.NewTempName()
	}
	return b.dir.RunOperation("write", b.name, b.spillToFile)
}

func (b *SpillBuffer[T]) spillToFile() (err error) {
	if b.file == nil {
		b.file, err = os.OpenFile(b.dir.GetPath(b.name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
	}
	for i, items := range &b.bufferedItems {
		writtenBytes, err := b.file.Write(ViewAsBytes(items))
		if err != nil {
			return err
		}
		b.spilledExtents[i] = append(b.spilledExtents[i], extent{offset: b.fileSize, itemCount: len(items)})
		b.fileSize += int64(writtenBytes)
		b.bufferedItems[i] = items[:0]
	}
	b.bufferedCount = 0
	return nil
}

// ReadPartition appends the items of partition to destination, in insertion order.
func (b *SpillBuffer[T]) ReadPartition(partition int, destination []T) ([]T, error) {
	for _, extent := range b.spilledExtents[partition] {
		start := len(destination)
		destination = slices.Grow(destination, extent.itemCount)[:start+extent.itemCount]
		if _, err := b.file.ReadAt(ViewAsBytes(destination[start:]), extent.offset); err != nil {
			return nil, err
		}
	}
	return append(destination, b.bufferedItems[partition]...), nil
}

// Discard removes the temporary file.
func (b *SpillBuffer[T]) Discard() {
	if b.file != nil {
		_ = b.file.Close()
		b.dir.RemoveBestEffort(b.name)
		b.file = nil
	}
}

// ViewAsBytes returns the memory of items as a byte slice, without copying. T must contain no pointers.
func ViewAsBytes[T any](items []T) []byte {
	var item T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(items))), len(items)*int(unsafe.Sizeof(item)))
}
