package store

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// VerificationResult is the result of VerifyFiles.
type VerificationResult struct {
	FileCount int   `json:"files"`
	Requests  int64 `json:"requests"`
	// RebuiltFiles lists the derived files that were corrupt and have been rebuilt.
	RebuiltFiles []string `json:"rebuilt"`
	// DamageMessages describes the corrupt files that cannot be rebuilt.
	DamageMessages []string `json:"damaged"`
}

// rollupDigest is an order-independent checksum of a rollup's buckets.
type rollupDigest struct {
	symbols *query.SymbolTable
	counts  usage.Counts
	hash    uint64
}

var digestSeed = maphash.MakeSeed()

func (d *rollupDigest) GetSymbols() *query.SymbolTable { return d.symbols }

func (d *rollupDigest) AddBucket(bucket *query.Bucket) {
	d.counts.AddCounts(&bucket.Counts)
	d.hash += maphash.Comparable(digestSeed, *bucket)
}

// VerifyFiles reads every file in full, compares each rollup with its segment, and rebuilds corrupt rollups and index
// files.
func (s *Store) VerifyFiles(
	ctx context.Context,
	boundaries snapshot.RollupBoundaries,
) (verificationResult VerificationResult, err error) {
	segments, release, err := s.Reader.PinFlushedSegments(ctx)
	if err != nil {
		return verificationResult, err
	}
	defer release()
	s.files.ResetVerification()
	for _, seg := range segments {
		verificationResult.FileCount++
		err := verificationResult.recordDamage(s.verifySegment(ctx, seg, boundaries, &verificationResult))
		if err != nil {
			return verificationResult, err
		}
	}
	unlock, err := s.acquireWriteLock()
	if err != nil {
		return verificationResult, err
	}
	defer unlock()
	for _, run := range s.getState().Runs {
		err := s.files.VerifyChecksum(run.FileInfo)
		if _, isDamaged := errors.AsType[*disk.CorruptionError](err); isDamaged {
			err = s.identityIndex.rebuildRun(ctx, run)
			if err == nil {
				verificationResult.RebuiltFiles = append(verificationResult.RebuiltFiles, s.dir.GetPath(run.Name))
			}
		}
		if err := verificationResult.recordDamage(err); err != nil {
			return verificationResult, err
		}
	}
	if _, err := s.manifest.ListRows(ctx); err != nil { // A full read makes DuckDB verify its block checksums.
		verificationResult.DamageMessages = append(
			verificationResult.DamageMessages,
			(&disk.CorruptionError{Path: s.dir.GetPath(manifest.FileName), Cause: err.Error()}).Error(),
		)
	}
	return verificationResult, nil
}

// recordDamage adds a disk.CorruptionError to DamageMessages, and returns any other error.
func (v *VerificationResult) recordDamage(err error) error {
	damageError, ok := errors.AsType[*disk.CorruptionError](err)
	if !ok {
		return err
	}
	if !slices.Contains(v.DamageMessages, damageError.Error()) {
		v.DamageMessages = append(v.DamageMessages, damageError.Error())
	}
	return nil
}

func (s *Store) verifySegment(
	ctx context.Context,
	seg *snapshot.Segment,
	boundaries snapshot.RollupBoundaries,
	verificationResult *VerificationResult,
) error {
	var scannedCounts usage.Counts
	err := s.files.ReadRecords(seg, seg.GetActiveRows(), func(_ uint32, record *usage.Record) error {
		scannedCounts.AddCounts(record.GetCounts())
		return nil
	})
	if err != nil {
		return err
	}
	verificationResult.Requests += scannedCounts[usage.Requests]
	hasCorruptRollup := s.Reader.HasCorruptRollup(seg)
	symbols := &query.SymbolTable{}
	cachedDigest := rollupDigest{symbols: symbols}
	recomputedDigest := rollupDigest{symbols: symbols}
	if err := s.Reader.RollUpSegments(ctx, []*snapshot.Segment{seg}, boundaries, &cachedDigest); err != nil {
		return err
	}
	s.dir.RemoveBestEffort(seg.GetRollupDirectory())
	if err := s.Reader.RollUpSegments(ctx, []*snapshot.Segment{seg}, boundaries, &recomputedDigest); err != nil {
		return err
	}
	if recomputedDigest.counts != scannedCounts {
		return &disk.CorruptionError{
			Path:  s.dir.GetPath(seg.Name),
			Cause: fmt.Sprintf("DuckDB reads it as %v and parquet-go as %v", recomputedDigest.counts, scannedCounts),
		}
	}
	if cachedDigest != recomputedDigest || hasCorruptRollup {
		verificationResult.RebuiltFiles = append(
			verificationResult.RebuiltFiles,
			s.dir.GetPath(seg.GetRollupDirectory()),
		)
		s.publisher.resetSubscribers()
	}
	return nil
}
