package store

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// identityIndex keeps the committed index runs mapped, and rebuilds corrupt ones. Store.writeMutex guards it.
type identityIndex struct {
	store        *Store
	readerByName map[string]*index.Reader
}

// newLookup opens the index and rebuilds any corrupt run.
func (i *identityIndex) newLookup(
	ctx context.Context,
	edit *segmentEdit,
	isRecorded func(*snapshot.Segment, uint32) bool,
) (*indexLookup, error) {
	state := i.store.getState()
	lookup := &indexLookup{edit: edit, searchHints: make([]int, len(state.Runs)), isRecorded: isRecorded}
	for _, run := range state.Runs {
		if i.readerByName[run.Name] == nil {
			err := i.store.files.VerifyChecksum(run.FileInfo)
			if _, isDamaged := errors.AsType[*disk.CorruptionError](err); isDamaged {
				slog.Warn("rebuilding part of the identity index", "file", i.store.dir.GetPath(run.Name))
				if err := i.rebuildRun(ctx, run); err != nil {
					return nil, err
				}
				return i.newLookup(ctx, edit, isRecorded)
			} else if err != nil {
				return nil, err
			}
			reader, err := index.Open(i.store.dir, run)
			if err != nil {
				return nil, err
			}
			i.readerByName[run.Name] = reader
		}
		lookup.readers = append(lookup.readers, i.readerByName[run.Name])
	}
	return lookup, nil
}

// closeReaders unmaps all index runs except retainedRuns.
func (i *identityIndex) closeReaders(retainedRuns []index.Run) {
	for name, reader := range i.readerByName {
		if slices.ContainsFunc(retainedRuns, func(run index.Run) bool { return run.Name == name }) {
			continue
		}
		delete(i.readerByName, name)
		if err := reader.Close(); err != nil {
			slog.Warn("unmap the identity index", "file", name, "error", err)
		}
	}
}

// rebuildRun replaces previousRun with a run computed from Parquet.
func (i *identityIndex) rebuildRun(ctx context.Context, previousRun index.Run) error {
	entryBuffer := index.NewSpillBuffer(i.store.dir)
	defer entryBuffer.Discard()
	segments := i.store.getState().ListCoveredSegments(previousRun)
	for _, seg := range segments {
		// Include dead rows, because an undo can restore them.
		err := i.store.files.ReadRecords(seg, seg.GetAllRows(), func(row uint32, record *usage.Record) error {
			return addIndexEntries(
				entryBuffer,
				record,
				record.ComputeFingerprint(),
				snapshot.RowLocation{SegmentID: seg.ID, Row: row},
			)
		})
		if err != nil {
			return err
		}
	}
	run, err := index.BuildRun(ctx, i.store.dir, getIndexSpans(segments), []index.EntrySource{entryBuffer}, nil)
	if err != nil {
		return err
	}
	return i.store.commitChange(&pendingChange{addedRuns: []index.Run{run}, droppedRuns: []index.Run{previousRun}})
}
