// Package query reads a snapshot of a data directory: rollups, ordered scans, tags, record lookups and exports. It
// writes only derived and temporary files.
package query

import (
	"context"
	"slices"
	"sync"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usererror"
)

// PinStateFunc returns the current state, with its files pinned until release is called. If needsFlush is true for that
// state, it flushes the WAL first.
type PinStateFunc func(ctx context.Context, needsFlush func(*snapshot.State) bool) (state *snapshot.State, release func(), err error)

// Reader answers each query from one pinned state, and caches what it derives from immutable files. It is safe for
// concurrent use.
type Reader struct {
	dir      *disk.Dir
	files    *snapshot.FileSet
	engine   *manifest.Engine
	pinState PinStateFunc

	// chunkTimesByFile caches the result of getChunkTimes by file name.
	chunkTimesByFile sync.Map
	// rollupMutexes is striped by segment id, so that concurrent imports and subscribers compute each rollup once.
	rollupMutexes [64]sync.Mutex

	tagMutex     sync.Mutex
	tagNameCache map[tagCacheKey][]string
}

// NewReader returns a reader of the states that pinState provides.
func NewReader(dir *disk.Dir, files *snapshot.FileSet, engine *manifest.Engine, pinState PinStateFunc) *Reader {
	reader := &Reader{dir: dir, files: files, engine: engine, pinState: pinState}
	files.SetRemovalHook(func(name string) { reader.chunkTimesByFile.Delete(name) })
	return reader
}

// PinFlushedSegments flushes the WAL and returns all segments, with their files pinned until release is called.
func (r *Reader) PinFlushedSegments(ctx context.Context) (segments []*snapshot.Segment, release func(), err error) {
	state, release, err := r.pinState(ctx, func(state *snapshot.State) bool { return len(state.WALRecords) > 0 })
	if err != nil {
		return nil, nil, err
	}
	return state.ListSegments(), release, nil
}

// pinSegmentsInWindow returns the segments that overlap a window, with their files pinned until release is called. It
// flushes the WAL only if the WAL overlaps the window.
func (r *Reader) pinSegmentsInWindow(
	ctx context.Context,
	timeWindow snapshot.TimeWindow,
) (segments []*snapshot.Segment, release func(), err error) {
	state, release, err := r.pinState(ctx, func(state *snapshot.State) bool {
		return len(state.WALRecords) > 0 && timeWindow.HasOverlap(&state.WALTraffic)
	})
	if err != nil {
		return nil, nil, err
	}
	return slices.DeleteFunc(state.ListSegments(), func(seg *snapshot.Segment) bool {
		return !timeWindow.HasOverlap(&seg.TrafficSummary)
	}), release, nil
}

// CheckTimeZone returns a user error if name is not in DuckDB's own time zone database.
func (r *Reader) CheckTimeZone(ctx context.Context, name string) error {
	if _, err := r.engine.GetMainDB().ExecContext(ctx, "select timezone(?, now())", name); err != nil {
		return usererror.Newf(
			"the query engine does not know the time zone %q; choose another with the same offsets",
			name,
		)
	}
	return nil
}
