package query

import (
	"cmp"
	"container/heap"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/parquet-go/parquet-go"
	"github.com/zeebo/xxh3"

	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// GetWindowStats returns the fields present in a window's segments, without reading any request. versionHash changes
// whenever the window's requests may have changed.
func (r *Reader) GetWindowStats(
	ctx context.Context,
	timeWindow snapshot.TimeWindow,
) (fields usage.FieldSet, versionHash uint64, err error) {
	segments, release, err := r.pinSegmentsInWindow(ctx, timeWindow)
	if err != nil {
		return 0, 0, err
	}
	defer release()
	var hashInput []byte
	for _, seg := range segments {
		fields |= seg.GetFields()
		hashInput = binary.LittleEndian.AppendUint64(
			binary.LittleEndian.AppendUint64(hashInput, seg.Checksum),
			xxh3.Hash(seg.DeadRows),
		)
	}
	return fields, xxh3.Hash(hashInput), nil
}

// ScanRequests calls visit for a window's requests in timestamp order. Each request is valid only during the call, and
// has RollupFields plus requestedFields. Chunks are read ahead on all cores and kept in memory only while their time
// ranges overlap: a few thousand rows for ordered logs, and up to a month for unordered logs.
func (r *Reader) ScanRequests(
	ctx context.Context,
	boundaries snapshot.RollupBoundaries,
	timeWindow snapshot.TimeWindow,
	requestedFields usage.FieldSet,
	visit func(*Request),
) error {
	segments, release, err := r.pinSegmentsInWindow(ctx, timeWindow)
	if err != nil {
		return err
	}
	defer release()
	return r.ScanSegments(ctx, segments, boundaries, timeWindow, requestedFields, visit)
}

// ScanSegments implements ScanRequests for segments that the caller has pinned. It sorts segments in place.
func (r *Reader) ScanSegments(
	ctx context.Context,
	segments []*snapshot.Segment,
	boundaries snapshot.RollupBoundaries,
	timeWindow snapshot.TimeWindow,
	requestedFields usage.FieldSet,
	visit func(*Request),
) error {
	zone, err := boundaries.GetLocation()
	if err != nil {
		return err
	}
	scan := &requestScan{
		boundaries:      boundaries,
		zone:            zone,
		window:          timeWindow,
		requestedFields: requestedFields,
		kindByKey:       map[RequestKindKey]*RequestKind{},
		indexedPayers:   map[Payer]*IndexedPayer{},
	}
	slices.SortFunc(segments, func(a, b *snapshot.Segment) int { return cmp.Compare(a.Month, b.Month) })
	for len(segments) > 0 && err == nil { // Scan one month at a time to limit the number of open files.
		n := 1
		for n < len(segments) && segments[n].Month == segments[0].Month {
			n++
		}
		err = r.scanMonth(ctx, scan, segments[:n], visit)
		segments = segments[n:]
	}
	return err
}

// chunkRowCount is small enough for a chunk's requests to fit in the CPU cache.
const chunkBits, chunkRowCount = 14, 1 << 14

// rowChunk is a range of consecutive rows in a row group and, once read, their requests in timestamp order.
type rowChunk struct {
	reader   *rowGroupReader
	firstRow uint32
	rowCount int
	// earliestMicros is the minimum timestamp of this chunk and the later chunks of its row group, so that sorting by
	// it preserves each group's read order.
	earliestMicros int64
	previousChunk  *rowChunk
	isLast         bool

	readDone  chan struct{}
	err       error
	requests  []Request
	nextIndex int
}

func (r *Reader) scanMonth(
	ctx context.Context,
	scan *requestScan,
	segments []*snapshot.Segment,
	visit func(*Request),
) (err error) {
	var chunks []*rowChunk
	for _, seg := range segments {
		if err := r.files.VerifyChecksum(seg.FileInfo); err != nil {
			return err
		}
		file, err := os.Open(r.dir.GetPath(seg.Name))
		if err != nil {
			return err
		}
		defer file.Close()
		chunks, err = r.appendChunks(chunks, scan, file, seg)
		if err != nil {
			return fmt.Errorf("read %s: %w", seg.Name, err)
		}
	}
	slices.SortStableFunc(chunks, func(a, b *rowChunk) int { return cmp.Compare(a.earliestMicros, b.earliestMicros) })
	var readers sync.WaitGroup
	defer readers.Wait()
	var openChunks chunkHeap
	for startedCount, consumedCount := 0, 0; consumedCount < len(chunks); consumedCount++ {
		for ; startedCount < min(len(chunks), consumedCount+4*runtime.GOMAXPROCS(0)); startedCount++ {
			readers.Go(chunks[startedCount].readAfterPrevious)
		}
		chunk := chunks[consumedCount]
		openChunks.emitRequestsBefore(chunk.earliestMicros, scan, visit)
		<-chunk.readDone
		if chunk.err != nil || ctx.Err() != nil {
			return cmp.Or(chunk.err, ctx.Err())
		}
		if len(chunk.requests) > 0 {
			heap.Push(&openChunks, chunk)
		}
	}
	openChunks.emitRequestsBefore(scan.window.Until, scan, visit)
	return nil
}

func (r *rowChunk) readAfterPrevious() {
	defer close(r.readDone)
	if r.previousChunk != nil {
		<-r.previousChunk.readDone
		r.err = r.previousChunk.err
	}
	if r.err == nil {
		r.err = r.reader.readChunk(r)
	}
}

// getChunkTimes returns the time range of each chunk of each row group. The result is cached, because files are
// immutable.
func (r *Reader) getChunkTimes(
	seg *snapshot.Segment,
	parquetFile *parquet.File,
) (chunkTimesByGroup [][]snapshot.TrafficSummary, err error) {
	if cachedTimes, ok := r.chunkTimesByFile.Load(seg.Name); ok {
		return cachedTimes.([][]snapshot.TrafficSummary), nil
	}
	timestampLeaf, _ := parquetFile.Schema().Lookup(usage.Timestamp.String())
	var timestampColumn segment.ColumnReader
	for _, rowGroup := range parquetFile.RowGroups() {
		var chunkTimes []snapshot.TrafficSummary
		timestampColumn.OpenChunk(rowGroup.ColumnChunks()[timestampLeaf.ColumnIndex], 0)
		for remainingRowCount := int(rowGroup.NumRows()); remainingRowCount > 0 && err == nil; remainingRowCount -= chunkRowCount {
			err = timestampColumn.ReadNextRows(min(remainingRowCount, chunkRowCount))
			if err == nil {
				chunkTimes = append(chunkTimes, snapshot.TrafficSummary{
					FirstMicros: slices.Min(timestampColumn.Values),
					LastMicros:  slices.Max(timestampColumn.Values),
				})
			}
		}
		timestampColumn.Close()
		if err != nil {
			return nil, err
		}
		chunkTimesByGroup = append(chunkTimesByGroup, chunkTimes)
	}
	r.chunkTimesByFile.Store(seg.Name, chunkTimesByGroup)
	return chunkTimesByGroup, nil
}

// appendChunks appends each row group's chunks, from the first to the last that overlaps the scan's window.
func (r *Reader) appendChunks(
	chunks []*rowChunk,
	scan *requestScan,
	file *os.File,
	seg *snapshot.Segment,
) ([]*rowChunk, error) {
	parquetFile, err := parquet.OpenFile(
		file,
		seg.Size,
		parquet.SkipPageIndex(true),
		parquet.SkipBloomFilters(true),
		parquet.ReadBufferSize(64<<10),
	)
	if err != nil {
		return nil, err
	}
	chunkTimesByGroup, err := r.getChunkTimes(seg, parquetFile)
	var groupFirstRow uint32
	for n, chunkTimes := range chunkTimesByGroup {
		rowGroup := parquetFile.RowGroups()[n]
		startIndex := 0
		endIndex := len(chunkTimes)
		for startIndex < endIndex && !scan.window.HasOverlap(&chunkTimes[startIndex]) {
			startIndex++
		}
		for endIndex > startIndex && !scan.window.HasOverlap(&chunkTimes[endIndex-1]) {
			endIndex--
		}
		reader := &rowGroupReader{requestScan: scan, segment: seg, group: rowGroup, firstRow: groupFirstRow}
		var previousChunk *rowChunk
		for i := startIndex; i < endIndex; i++ {
			earliestMicros := slices.MinFunc(
				chunkTimes[i:endIndex],
				func(a, b snapshot.TrafficSummary) int { return cmp.Compare(a.FirstMicros, b.FirstMicros) },
			).FirstMicros
			previousChunk = &rowChunk{
				reader:         reader,
				firstRow:       groupFirstRow + uint32(i*chunkRowCount),
				rowCount:       min(chunkRowCount, int(rowGroup.NumRows())-i*chunkRowCount),
				earliestMicros: earliestMicros,
				previousChunk:  previousChunk,
				isLast:         i == endIndex-1,
				readDone:       make(chan struct{}),
			}
			chunks = append(chunks, previousChunk)
		}
		groupFirstRow += uint32(rowGroup.NumRows())
	}
	return chunks, err
}

// chunkHeap is a min-heap of chunks, ordered by their next request.
type chunkHeap []*rowChunk

func (r *rowChunk) peekRequest() *Request { return &r.requests[r.nextIndex] }

func (h chunkHeap) Len() int           { return len(h) }
func (h chunkHeap) Less(i, j int) bool { return h[i].peekRequest().isBefore(h[j].peekRequest()) }
func (h chunkHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *chunkHeap) Push(r any)        { *h = append(*h, r.(*rowChunk)) }

func (h *chunkHeap) Pop() any {
	lastChunk := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return lastChunk
}

// emitRequestsBefore calls visit for the requests before untilMicros.
func (h *chunkHeap) emitRequestsBefore(untilMicros int64, scan *requestScan, visit func(*Request)) {
	for len(*h) > 0 && (*h)[0].peekRequest().Micros < untilMicros {
		topChunk := (*h)[0]
		visit(topChunk.peekRequest())
		topChunk.nextIndex++
		if topChunk.nextIndex == len(topChunk.requests) {
			heap.Pop(h)
			scan.bufferPool.Put(new(topChunk.requests))
			topChunk.requests = nil
		} else if len(*h) > 1 {
			heap.Fix(h, 0)
		}
	}
}
