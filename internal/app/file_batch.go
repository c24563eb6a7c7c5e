package app

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"tokenmargin/analytics/report"
	"tokenmargin/ingest"
	"tokenmargin/internal/store"
	"tokenmargin/internal/store/match"
	"tokenmargin/internal/usage"
)

// Each import costs one commit and two files regardless of its size, so the small files of a large directory are
// batched into one import.
const (
	// MaxUnbatchedFiles is the largest number of files that are imported individually.
	MaxUnbatchedFiles = 20
	// maxBatchBytes limits the size of the records buffered in memory.
	maxBatchBytes = 32 << 20
)

// fileBatch buffers the records of small files from one source. It implements usage.Sink.
type fileBatch struct {
	firstFileName  string
	fileCount      int
	result         ingest.Result
	source         string
	encodedRecords []byte
	// hasMixedSources is true for a file with several sources. Sources are compared for duplicates only between
	// imports.
	hasMixedSources bool
	// isIDMissingByCall is keyed by each call's Unix second and token counts. The value is true if any such call has
	// no id.
	isIDMissingByCall map[[2]uint64]bool
	// contentHashesByIdentity holds the content hashes for each identity that is not a response id.
	contentHashesByIdentity map[xxh3.Uint128][]uint64
	familyCache             *match.FamilyCache
	// recordDigest is the sum of one file's content hashes. fileDigests maps each file's input hash to its
	// recordDigest.
	recordDigest  uint64
	fileDigests   map[string]string
	hasAggregates bool
}

func (b *fileBatch) AddRecord(record *usage.Record) error {
	if len(b.encodedRecords) == 0 {
		b.source = strings.Clone(record.GetText(usage.Source))
	}
	b.hasMixedSources = b.hasMixedSources || record.GetText(usage.Source) != b.source
	b.hasAggregates = b.hasAggregates || record.HasField(usage.SumPromptTokens)
	unixSeconds := time.UnixMicro(record.GetInt(usage.Timestamp)).Unix()
	callKey := [2]uint64{uint64(unixSeconds), match.GetCountsShape(record, b.familyCache.GetHash(record))}
	b.isIDMissingByCall[callKey] = b.isIDMissingByCall[callKey] || !record.HasField(usage.ID)
	fingerprint := record.ComputeFingerprint()
	b.recordDigest += fingerprint.ContentHash
	if record.GetIDKind() != usage.ResponseID {
		b.contentHashesByIdentity[fingerprint.IdentityHash] = append(
			b.contentHashesByIdentity[fingerprint.IdentityHash],
			fingerprint.ContentHash,
		)
	}
	b.encodedRecords = record.AppendEncoded(b.encodedRecords)
	return nil
}

// replayRecords decodes the buffered records into a sink from newSink.
func (b *fileBatch) replayRecords(newSink func() usage.Sink) (ingest.Result, error) {
	var record usage.Record
	for sink, remainingBytes := newSink(), b.encodedRecords; len(remainingBytes) > 0; {
		remainingBytes = usage.CurrentLayout.DecodeRecord(remainingBytes, &record)
		if err := sink.AddRecord(&record); err != nil {
			return b.result, err
		}
	}
	return b.result, nil
}

// addToBatch reads a small file, buffers its records for storeBatches and returns true. It returns false if the file
// needs a separate result.
func (run *importRun) addToBatch(
	ctx context.Context,
	input *ingest.Input,
	importResult *ImportResult,
) (isBatched bool, err error) {
	file := &fileBatch{firstFileName: input.Name, fileCount: 1, familyCache: &run.familyCache}
	file.isIDMissingByCall = map[[2]uint64]bool{}
	file.contentHashesByIdentity = map[xxh3.Uint128][]uint64{}
	file.result, err = input.ReadUsage(ctx, func() usage.Sink {
		return withCustomerFallback(file, run.options.CustomerFrom)
	})
	if err != nil {
		importResult.mergeIngestResult(file.result)
		return false, err
	}
	file.fileDigests = map[string]string{file.result.InputHash: store.FormatRecordDigest(file.recordDigest)}
	i := slices.IndexFunc(run.batches, func(batch *fileBatch) bool {
		return batch.source == file.source && batch.result.Format == file.result.Format &&
			batch.hasAggregates == file.hasAggregates
	})
	if i >= 0 && run.batches[i].hasOverlap(file) { // Store the earlier files first, because this file may correct them.
		if err := run.storeBatches(ctx); err != nil {
			return true, err
		}
		return false, run.importer.storeUsage(ctx, importResult, run.options, false, file.replayRecords)
	}
	if file.hasMixedSources || file.result.RejectedCount > 0 {
		return false, run.importer.storeUsage(ctx, importResult, run.options, false, file.replayRecords)
	}
	if i < 0 {
		run.batches = append(run.batches, file)
	} else {
		run.batches[i].mergeFile(file)
	}
	bufferedBytes := 0
	for _, batch := range run.batches {
		bufferedBytes += len(batch.encodedRecords)
	}
	if bufferedBytes > maxBatchBytes {
		return true, run.storeBatches(ctx)
	}
	return true, nil
}

// hasOverlap reports whether file may duplicate or correct a call in the batch. Within one import, such a row would
// count as a separate call.
func (b *fileBatch) hasOverlap(file *fileBatch) bool {
	for key, isIDMissing := range file.isIDMissingByCall {
		if isIDMissingInBatch, exists := b.isIDMissingByCall[key]; exists && (isIDMissing || isIDMissingInBatch) {
			return true
		}
	}
	for identity, contentHashes := range file.contentHashesByIdentity {
		earlierHashes, exists := b.contentHashesByIdentity[identity]
		if exists &&
			!slices.Equal(earlierHashes, contentHashes) {
			return true
		}
	}
	return false
}

func (b *fileBatch) mergeFile(file *fileBatch) {
	maps.Copy(b.isIDMissingByCall, file.isIDMissingByCall)
	maps.Copy(b.fileDigests, file.fileDigests)
	maps.Copy(b.contentHashesByIdentity, file.contentHashesByIdentity)
	b.result.InputHash = fmt.Sprintf("%x", xxh3.HashString128(b.result.InputHash+file.result.InputHash).Bytes())
	b.fileCount++
	b.encodedRecords = append(b.encodedRecords, file.encodedRecords...)
	b.result.SkippedCount += file.result.SkippedCount
	b.result.MergeColumnReport(file.result.ColumnReport)
	for _, note := range file.result.Notes {
		if !slices.Contains(b.result.Notes, note) {
			b.result.Notes = append(b.result.Notes, note)
		}
	}
}

func (run *importRun) storeBatches(ctx context.Context) error {
	for _, batch := range run.batches {
		importResult := run.newResult(batch.firstFileName, ingest.KindUsage)
		options := run.options
		if batch.fileCount > 1 {
			options.fileDigests = batch.fileDigests
			importResult.Name += " and " + report.FormatPlural(batch.fileCount-1, "other file")
		}
		err := run.recordResult(
			importResult,
			run.importer.storeUsage(ctx, importResult, options, false, batch.replayRecords),
		)
		if err != nil {
			return err
		}
	}
	run.batches = nil
	return nil
}
