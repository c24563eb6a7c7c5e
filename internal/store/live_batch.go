package store

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/wal"
	"tokenmargin/internal/usage"
)

// LiveOptions describe the sender of a live batch.
type LiveOptions struct {
	// IdempotencyKey, if set, is the same for each attempt to send the batch, and for no other batch.
	IdempotencyKey string
	// IsTrusted allows the batch to lower a stored request's cost or change its customer.
	IsTrusted bool
}

// liveBatch assigns a usage.BatchKey to records that have no other identity. Such a record duplicates a stored one
// only if their batch keys are equal.
type liveBatch struct {
	LiveOptions
	key string
	// hasKeyedRows is true if any record was assigned key. hasUntimedRows and hasWholeSeconds describe those records.
	hasKeyedRows, hasUntimedRows, hasWholeSeconds atomic.Bool
}

// NewLiveBatch returns an empty batch for an API call. The caller must call Discard, even after storing it.
func (s *Store) NewLiveBatch(options LiveOptions) *Batch {
	var key [16]byte
	if options.IdempotencyKey != "" {
		key = xxh3.HashString128(options.IdempotencyKey).Bytes()
	} else {
		_, _ = rand.Read(key[:]) // rand.Read never fails.
	}
	return &Batch{
		store:     s,
		liveState: &liveBatch{LiveOptions: options, key: base64.RawURLEncoding.EncodeToString(key[:])},
	}
}

func (b *Batch) getRules(overlapPolicy resolve.OverlapPolicy) resolve.Rules {
	rules := resolve.Rules{OverlapPolicy: overlapPolicy, IsLive: b.liveState != nil}
	if rules.IsLive {
		rules.HasIdempotencyKey = b.liveState.IdempotencyKey != ""
		if !b.liveState.IsTrusted {
			rules.CostEvaluator = b.store.options.CostEvaluator
		}
	}
	return rules
}

// needsKey reports whether a record needs a batch key, because neither its id nor its timestamp is sufficient to
// identify it.
func (l *liveBatch) needsKey(record *usage.Record) bool {
	if record.HasField(usage.ID) {
		return l.IdempotencyKey != "" && record.HasField(usage.TimeAssumed) && record.GetIDKind() == usage.ShortID
	}
	return l.IdempotencyKey != "" || record.HasField(usage.TimeAssumed) || record.HasField(usage.SumPromptTokens) ||
		hasWholeSecond(record)
}

func hasWholeSecond(record *usage.Record) bool {
	return record.GetInt(usage.Timestamp)%usage.MicrosPerSecond == 0
}

// isIdentifiedByContent reports whether an identical batch of recordCount records can only be a retry.
func (l *liveBatch) isIdentifiedByContent(recordCount int) bool {
	return l.IdempotencyKey == "" && !l.hasUntimedRows.Load() && (recordCount > 1 || !l.hasWholeSeconds.Load())
}

// batchKeySink assigns batch keys to the records of one shard of a live batch.
type batchKeySink struct {
	shard *batchShard
	batch *liveBatch
}

// AddRecord implements usage.Sink.
func (s batchKeySink) AddRecord(record *usage.Record) error {
	if !s.batch.needsKey(record) {
		return s.shard.AddRecord(record)
	}
	s.batch.hasKeyedRows.Store(true)
	if record.HasField(usage.TimeAssumed) {
		s.batch.hasUntimedRows.Store(true)
	} else if hasWholeSecond(record) {
		s.batch.hasWholeSeconds.Store(true)
	}
	record.SetText(usage.BatchKey, s.batch.key)
	defer record.ClearField(usage.BatchKey) // The caller may reuse the record.
	return s.shard.AddRecord(record)
}

// parseLiveRecords parses a small batch. If isIdentifiedByContent is true, the content digest becomes the batch key.
func (b *Batch) parseLiveRecords() wal.Batch {
	var chunks [][]byte
	rowCount := 0
	for _, shard := range b.shards {
		chunks = append(chunks, shard.encoded)
		rowCount += shard.rowCount
	}
	if !b.liveState.hasKeyedRows.Load() || !b.liveState.isIdentifiedByContent(rowCount) {
		return wal.ParseBatch(rowCount, chunks...)
	}
	var digest uint64
	recordCount := 0
	for record := range wal.DecodeRecords(chunks...) {
		digest += record.ComputeFingerprint().ContentHash
		if !record.HasField(usage.ResponsePart) {
			recordCount++
		}
	}
	if !b.liveState.isIdentifiedByContent(recordCount) {
		return wal.ParseBatch(rowCount, chunks...)
	}
	keyBytes := binary.LittleEndian.AppendUint64(nil, digest)
	keyBytes = binary.AppendUvarint(keyBytes, uint64(recordCount))
	return wal.ParseWithBatchKey(base64.RawURLEncoding.EncodeToString(keyBytes), rowCount, chunks...)
}

// FormatRecordDigest returns ImportDigest.RecordsHash for hashSum, the sum of the records' content hashes.
func FormatRecordDigest(hashSum uint64) string { return fmt.Sprintf("%016x", hashSum) }

// getDigest returns the digest that detects a repeated import, or nil if the input has none. A large live batch is
// identified by its records, like a small one.
func (b *Batch) getDigest(options ImportOptions) *ImportDigest {
	var hashSum uint64
	recordCount := 0
	for _, shard := range b.shards {
		hashSum += shard.spool.recordDigest
		recordCount += shard.spool.recordCount
	}
	digest := &ImportDigest{
		InputHash:          options.InputHash,
		RecordsHash:        FormatRecordDigest(hashSum),
		Overlap:            options.OverlapPolicy,
		RecordsHashByInput: options.FileDigests,
	}
	if b.liveState != nil {
		digest.InputHash = ""
		if b.liveState.hasKeyedRows.Load() && b.liveState.isIdentifiedByContent(recordCount) {
			digest.InputHash = "live-" + digest.RecordsHash
		}
	}
	if digest.InputHash == "" || options.Resync != nil {
		return nil
	}
	return digest
}
