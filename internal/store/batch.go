package store

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"tokenmargin/internal/store/wal"
	"tokenmargin/internal/usage"
)

// maxShardBytes is the encoded size at which a shard spills to Parquet.
const maxShardBytes = 4 << 20

// recordReserveBytes is enough buffer capacity for a typical encoded record.
const recordReserveBytes = 256

// Batch collects the records of one file or API call, which are stored atomically.
type Batch struct {
	store  *Store
	shards []*batchShard
	// liveState is nil for a file import.
	liveState *liveBatch
}

// batchShard receives one goroutine's records. It buffers them in memory first, because small batches need no file and
// the first records determine the file's columns.
type batchShard struct {
	store    *Store
	encoded  []byte
	rowCount int
	columns  usage.FieldSet
	spool    *segmentSpool
}

// NewBatch returns an empty batch for a file import. The caller must call Discard, even after storing it.
func (s *Store) NewBatch() *Batch { return &Batch{store: s} }

// NewSink returns a sink for one goroutine. It must not be called concurrently.
func (b *Batch) NewSink() usage.Sink {
	shard := &batchShard{store: b.store}
	b.shards = append(b.shards, shard)
	if b.liveState != nil {
		return batchKeySink{shard: shard, batch: b.liveState}
	}
	return shard
}

// AddRecord implements usage.Sink.
func (s *batchShard) AddRecord(record *usage.Record) error {
	if s.spool != nil {
		return s.spool.AddRecord(record)
	}
	s.columns |= record.GetFields()
	s.rowCount++
	if cap(s.encoded)-len(s.encoded) < recordReserveBytes { // Double the capacity; append would add only 25%.
		s.encoded = slices.Grow(s.encoded, max(recordReserveBytes, len(s.encoded)))
	}
	s.encoded = record.AppendEncoded(s.encoded)
	if len(s.encoded) < maxShardBytes {
		return nil
	}
	return s.spillToDisk()
}

func (s *batchShard) spillToDisk() error {
	if s.spool != nil {
		return nil
	}
	s.spool = s.store.segmentWriter.newSpool(s.columns)
	for record := range wal.DecodeRecords(s.encoded) {
		if err := s.spool.AddRecord(record); err != nil {
			return err
		}
	}
	s.encoded = nil
	return nil
}

// IsSmall reports whether the batch can be stored with CommitBatch. The result is independent of how the records are
// distributed across shards, so a retry takes the same code path.
func (b *Batch) IsSmall() bool {
	sizeBytes := 0
	for _, shard := range b.shards {
		if shard.spool != nil {
			return false
		}
		sizeBytes += len(shard.encoded)
	}
	return sizeBytes < maxShardBytes
}

// finishSegments writes every shard to synced temporary segments.
func (b *Batch) finishSegments(ctx context.Context) error {
	group, _ := errgroup.WithContext(ctx)
	for _, shard := range b.shards {
		group.Go(func() error {
			if err := shard.spillToDisk(); err != nil {
				return err
			}
			return shard.spool.finishSegments()
		})
	}
	return group.Wait()
}

// Discard removes the batch's uncommitted files.
func (b *Batch) Discard() {
	for _, shard := range b.shards {
		if shard.spool != nil {
			shard.spool.discardFiles()
		}
	}
	b.shards = nil
}
