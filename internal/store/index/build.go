package index

import (
	"cmp"
	"context"
	"math/bits"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"tokenmargin/internal/store/disk"
)

// BuildRun writes a temporary run with the entries of sources that belong to spans, and drops all others. If
// visitPartition is not nil, it is called serially with each partition, sorted by key.
func BuildRun(
	ctx context.Context,
	dir *disk.Dir,
	spans []SegmentSpan,
	sources []EntrySource,
	visitPartition func([]Entry) error,
) (Run, error) {
	file, err := dir.CreateTempFile()
	if err != nil {
		return Run{}, err
	}
	offsets := newSegmentOffsets(spans)
	workers := make([]partitionSorter, min(runtime.GOMAXPROCS(0), 4))
	// Partitions are sorted concurrently but written in order.
	writeSignals := make([]chan struct{}, disk.PartitionCount+1)
	for partition := range writeSignals {
		writeSignals[partition] = make(chan struct{})
	}
	close(writeSignals[0])
	group, ctx := errgroup.WithContext(ctx)
	for workerIndex := range workers {
		group.Go(func() error {
			for partition := workerIndex; partition < disk.PartitionCount; partition += len(workers) {
				sortedEntries, err := workers[workerIndex].sortPartition(partition, sources)
				if err != nil {
					return err
				}
				packedEntries := workers[workerIndex].packEntries(sortedEntries, offsets)
				select {
				case <-writeSignals[partition]:
				case <-ctx.Done():
					return ctx.Err()
				}
				if visitPartition != nil {
					if err := visitPartition(sortedEntries); err != nil {
						return err
					}
				}
				if _, err := file.Write(disk.ViewAsBytes(packedEntries)); err != nil {
					return err
				}
				close(writeSignals[partition+1])
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		file.Discard()
		return Run{}, err
	}
	blob, err := file.FinishWriting(false)
	return Run{FileInfo: blob, Spans: spans}, err
}

// VisitSorted passes each partition of the sources to visit, sorted by key.
func VisitSorted(ctx context.Context, sources []EntrySource, visit func([]Entry) error) error {
	var worker partitionSorter
	for partition := range disk.PartitionCount {
		sortedEntries, err := worker.sortPartition(partition, sources)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if err := visit(sortedEntries); err != nil {
			return err
		}
	}
	return nil
}

// segmentOffsets maps a segment id to the offset of its first row in a run, or to -1.
type segmentOffsets struct {
	firstSegment uint32
	startOffsets []int32
}

func newSegmentOffsets(spans []SegmentSpan) (offsets segmentOffsets) {
	if len(spans) == 0 {
		return offsets
	}
	compareBySegment := func(a, b SegmentSpan) int { return cmp.Compare(a.Segment, b.Segment) }
	offsets.firstSegment = slices.MinFunc(spans, compareBySegment).Segment
	offsets.startOffsets = slices.Repeat(
		[]int32{-1},
		int(slices.MaxFunc(spans, compareBySegment).Segment-offsets.firstSegment)+1,
	)
	for i, offset := range computeStartOffsets(spans)[:len(spans)] {
		offsets.startOffsets[spans[i].Segment-offsets.firstSegment] = int32(offset)
	}
	return offsets
}

// partitionSorter holds one worker's buffers.
type partitionSorter struct {
	unsortedEntries, sortedEntries []Entry
	bucketEnds                     []uint32
	packedEntries                  []storedEntry
}

// sortPartition bucket-sorts a partition with about one bucket per entry. Keys are hashes, so few comparisons remain.
func (s *partitionSorter) sortPartition(partition int, sources []EntrySource) (sortedEntries []Entry, err error) {
	s.unsortedEntries = s.unsortedEntries[:0]
	for _, source := range sources {
		s.unsortedEntries, err = source.ReadPartition(partition, s.unsortedEntries)
		if err != nil {
			return nil, err
		}
	}
	n := len(s.unsortedEntries)
	bucketBits := bits.Len(uint(n))
	getBucket := func(entry *Entry) uint64 { return entry.Key << disk.PartitionBits >> (64 - bucketBits) }
	s.bucketEnds = slices.Grow(s.bucketEnds[:0], 1<<bucketBits+1)[:1<<bucketBits+1]
	clear(s.bucketEnds)
	for i := range s.unsortedEntries {
		s.bucketEnds[getBucket(&s.unsortedEntries[i])+1]++
	}
	for bucketIndex := 1; bucketIndex < len(s.bucketEnds); bucketIndex++ {
		s.bucketEnds[bucketIndex] += s.bucketEnds[bucketIndex-1]
	}
	sortedEntries = slices.Grow(s.sortedEntries[:0], n)[:n]
	for i := range s.unsortedEntries {
		end := &s.bucketEnds[getBucket(&s.unsortedEntries[i])]
		sortedEntries[*end] = s.unsortedEntries[i]
		*end++
	}
	sortWithinBuckets(sortedEntries)
	s.sortedEntries = sortedEntries
	return sortedEntries, nil
}

// sortWithinBuckets is an insertion sort. That is quadratic where two keys with
// many rows share a bucket, so it falls back to a stable merge sort.
func sortWithinBuckets(entries []Entry) {
	remainingSwaps := 16 * len(entries)
	for i := 1; i < len(entries) && remainingSwaps >= 0; i++ {
		for j := i; j > 0 && entries[j].Key < entries[j-1].Key; j-- {
			entries[j], entries[j-1] = entries[j-1], entries[j]
			remainingSwaps--
		}
	}
	if remainingSwaps < 0 {
		slices.SortStableFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Key, b.Key) })
	}
}

func (s *partitionSorter) packEntries(sortedEntries []Entry, offsets segmentOffsets) []storedEntry {
	s.packedEntries = s.packedEntries[:0]
	for _, entry := range sortedEntries {
		i := int(entry.Segment - offsets.firstSegment)
		if i < len(offsets.startOffsets) &&
			offsets.startOffsets[i] >= 0 {
			s.packedEntries = append(s.packedEntries, storedEntry{
				key:            entry.Key,
				checkAndOffset: entry.CheckBits<<offsetBits | uint64(uint32(offsets.startOffsets[i])+entry.Row),
			})
		}
	}
	return s.packedEntries
}

// SortEntries sorts a small slice of entries by key and then by row.
func SortEntries(entries []Entry) {
	slices.SortFunc(entries, func(a, b Entry) int {
		if a.Key != b.Key {
			return cmp.Compare(a.Key, b.Key)
		}
		return cmp.Compare(a.Row, b.Row)
	})
}
