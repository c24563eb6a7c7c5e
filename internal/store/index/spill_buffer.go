package index

import "tokenmargin/internal/store/disk"

// maxStagedEntries is the number of entries that are partitioned in one loop, so that their cache misses overlap.
const maxStagedEntries = 1 << 10

// EntrySource yields entries by partition. Different partitions may be read concurrently.
type EntrySource interface {
	ReadPartition(partition int, destination []Entry) ([]Entry, error)
}

// SpillBuffer collects one goroutine's entries in bounded memory.
type SpillBuffer struct {
	stagedEntries []Entry
	buffer        *disk.SpillBuffer[Entry]
}

// NewSpillBuffer returns an empty buffer.
func NewSpillBuffer(dir *disk.Dir) *SpillBuffer {
	return &SpillBuffer{buffer: disk.NewSpillBuffer[Entry](dir)}
}

// AddEntry appends an entry, spilling to disk if the buffer is full.
func (b *SpillBuffer) AddEntry(entry Entry) error {
	b.stagedEntries = append(b.stagedEntries, entry)
	if len(b.stagedEntries) < maxStagedEntries {
		return nil
	}
	for _, entry := range b.stagedEntries {
		b.buffer.AppendItem(entry.Key, entry)
	}
	b.stagedEntries = b.stagedEntries[:0]
	return b.buffer.SpillIfFull()
}

// ReadPartition implements EntrySource.
func (b *SpillBuffer) ReadPartition(partition int, destination []Entry) ([]Entry, error) {
	destination, err := b.buffer.ReadPartition(partition, destination)
	for _, entry := range b.stagedEntries {
		if disk.GetPartition(entry.Key) == partition {
			destination = append(destination, entry)
		}
	}
	return destination, err
}

// Discard removes the spill file.
func (b *SpillBuffer) Discard() { b.buffer.Discard() }
