package query

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"tokenmargin/internal/money"
	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/sql"
)

// computeRollup writes a rollup to a temporary file, and returns its name and content.
func (r *Reader) computeRollup(
	ctx context.Context,
	query string,
) (name string, content []byte, err error) {
	err = r.engine.RunWithTempDirectory(func(tempDirectory string) error {
		name = tempDirectory + "/" + rand.Text()
		// DuckDB preallocates dictionaries at the size limit, so a large limit costs more than it saves.
		_, err := r.engine.GetMainDB().ExecContext(
			ctx,
			fmt.Sprintf("copy (%s) to %s (format parquet, parquet_version v2, compression lz4_raw, "+
				"dictionary_size_limit 1000, write_bloom_filter false)", query, sql.QuoteString(r.dir.GetPath(name))),
		)
		if err == nil {
			content, err = os.ReadFile(r.dir.GetPath(name))
			err = errors.Join(err, os.Chmod(r.dir.GetPath(name), 0o600))
		}
		if err != nil {
			r.dir.RemoveBestEffort(name)
		}
		return err
	})
	if err != nil {
		return "", nil, fmt.Errorf("roll up requests: %w", err)
	}
	return name, content, nil
}

// A cached rollup is named SEGMENT/INPUTS.CHECKSUM.parquet. The name is sufficient to check that the file is current
// and intact, so no commit is needed.

func (r *Reader) listRollupFiles(seg *snapshot.Segment) (names []string) {
	entries, _ := os.ReadDir(r.dir.GetPath(seg.GetRollupDirectory())) // A missing directory is treated as empty.
	for _, entry := range entries {
		names = append(names, seg.GetRollupDirectory()+"/"+entry.Name())
	}
	return names
}

// FormatRollupSuffix returns the end of the file name of a cached rollup, which holds its checksum.
func FormatRollupSuffix(content []byte) string {
	return fmt.Sprintf(".%016x.parquet", xxh3.Hash(content))
}

// readRollup returns the file's content, or nil if it is unreadable or its checksum does not match.
func (r *Reader) readRollup(name string) []byte {
	content, err := os.ReadFile(r.dir.GetPath(name))
	if err != nil || !strings.HasSuffix(name, FormatRollupSuffix(content)) {
		return nil
	}
	return content
}

// HasCorruptRollup reports whether any cached rollup of seg does not match its checksum.
func (r *Reader) HasCorruptRollup(seg *snapshot.Segment) bool {
	return slices.ContainsFunc(r.listRollupFiles(seg), func(name string) bool { return r.readRollup(name) == nil })
}

// getRollup returns the rollup of seg from the cache, computing it on a miss.
func (r *Reader) getRollup(
	ctx context.Context,
	seg *snapshot.Segment,
	boundaries snapshot.RollupBoundaries,
) ([]byte, error) {
	if err := r.dir.VerifySize(seg.FileInfo); err != nil {
		return nil, err
	}
	mutex := &r.rollupMutexes[int(seg.ID)%len(r.rollupMutexes)]
	mutex.Lock()
	defer mutex.Unlock()
	inputHash := xxh3.HashString(
		buildRollupSQL(RequestRelation{}, seg.GetRollupFields(), boundaries) + string(seg.DeadRows),
	)
	prefix := fmt.Sprintf("%s/%016x", seg.GetRollupDirectory(), inputHash)
	for _, name := range r.listRollupFiles(seg) {
		if strings.HasPrefix(name, prefix) {
			if content := r.readRollup(name); content != nil {
				return content, nil
			}
		}
		r.dir.RemoveBestEffort(name)
	}
	requests, err := r.BuildRelation([]*snapshot.Segment{seg}, 0)
	if err != nil {
		return nil, err
	}
	name, content, err := r.computeRollup(ctx, buildRollupSQL(requests, seg.GetRollupFields(), boundaries))
	if err != nil {
		return nil, err
	}
	// Do not cache rollups of dry-run or overlay segments, because nothing would delete them.
	isCacheable := !disk.IsTemp(seg.Name) && !disk.IsOverflow(seg.Name)
	if !isCacheable || r.dir.MoveFile(&disk.FileInfo{Name: name}, prefix+FormatRollupSuffix(content)) != nil {
		r.dir.RemoveBestEffort(name) // Caching is optional, so this is not an error.
	}
	return content, nil
}

// RollUpSegments passes the rollups of segments to consumer, serialising the calls.
func (r *Reader) RollUpSegments(
	ctx context.Context,
	segments []*snapshot.Segment,
	boundaries snapshot.RollupBoundaries,
	consumer BucketConsumer,
) error {
	return emitRollups(ctx, segments, consumer, func(ctx context.Context, seg *snapshot.Segment) ([]byte, error) {
		return r.getRollup(ctx, seg, boundaries)
	})
}

// emitRollups calls getRollup for segments in parallel and passes the buckets to consumer.
func emitRollups(
	ctx context.Context,
	segments []*snapshot.Segment,
	consumer BucketConsumer,
	getRollup func(context.Context, *snapshot.Segment) ([]byte, error),
) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), 4)) // More workers would exceed DuckDB's memory limit.
	var consumerMutex sync.Mutex
	for _, seg := range segments {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			content, err := getRollup(ctx, seg)
			if err != nil {
				return err
			}
			// The caller cannot recover from an overflow in this goroutine.
			return money.CatchOverflow(func() error {
				return decodeRollup(content, func(table *rollupTable) {
					consumerMutex.Lock()
					defer consumerMutex.Unlock()
					table.emitBuckets(consumer)
				})
			})
		})
	}
	return group.Wait()
}
