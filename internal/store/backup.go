package store

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/zeebo/xxh3"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usererror"
)

// A backup is a tar file that contains the manifest as JSON, followed by the Parquet files that it lists. All other
// files are derived.
const (
	backupManifestName = "manifest.json"
	formatPAXKey       = "TOKENMARGIN.format"
	checksumPAXKey     = "TOKENMARGIN.checksum"
)

// WriteBackup writes all acknowledged data to output. It blocks writers only while it flushes the WAL and reads the
// manifest.
func (s *Store) WriteBackup(ctx context.Context, output io.Writer) error {
	defer s.files.PinFiles()()
	encodedRows, segments, err := s.snapshotManifest(ctx)
	if err != nil {
		return err
	}
	for _, seg := range segments { // Verify before writing any output, so that corruption can still be reported.
		if err := s.dir.VerifyChecksum(seg.FileInfo); err != nil {
			return err
		}
	}
	archive := tar.NewWriter(output)
	err = archive.WriteHeader(
		&tar.Header{Name: backupManifestName, Size: int64(len(encodedRows)), Mode: 0o600, PAXRecords: map[string]string{
			formatPAXKey: strconv.Itoa(formatVersion), checksumPAXKey: fmt.Sprintf("%016x", xxh3.Hash(encodedRows)),
		}},
	)
	if err == nil {
		_, err = archive.Write(encodedRows)
	}
	for i := 0; i < len(segments) && err == nil; i++ {
		err = archiveFile(s.dir, archive, segments[i].FileInfo)
	}
	if err != nil {
		return err
	}
	return archive.Close()
}

func (s *Store) snapshotManifest(ctx context.Context) (encodedRows []byte, segments []*snapshot.Segment, err error) {
	s.writeMutex.Lock()
	defer s.writeMutex.Unlock()
	if err := s.flushWALWithOverlay(ctx); err != nil {
		return nil, nil, err
	}
	rows, err := s.manifest.ListRows(ctx)
	if err != nil {
		return nil, nil, err
	}
	encodedRows, err = manifest.EncodeValue(rows)
	return encodedRows, s.getState().ListSegments(), err
}

// RestoreBackup creates a data directory at root from backup. The directory must be new or empty, and is left empty if
// any part of the backup is invalid.
func RestoreBackup(ctx context.Context, root string, backup io.Reader) (err error) {
	if entries, _ := os.ReadDir(root); len(entries) > 0 {
		return usererror.Newf("%s is not empty, and a restore overwrites nothing; give --data a new directory", root)
	}
	store, err := Open(root, Options{})
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, store.Close()); err != nil {
			entries, _ := os.ReadDir(root)
			for _, entry := range entries {
				_ = os.RemoveAll(filepath.Join(root, entry.Name()))
			}
		}
	}()
	change, err := readBackup(store.dir, tar.NewReader(backup))
	if err != nil {
		return err
	}
	unlock, err := store.acquireWriteLock()
	if err != nil {
		return err
	}
	defer unlock()
	if err := store.commitChange(change); err != nil {
		return err
	}
	if err := store.loadState(); err != nil { // The loaded index runs have no files yet.
		return err
	}
	for _, run := range store.getState().Runs {
		if err := store.identityIndex.rebuildRun(ctx, run); err != nil {
			return err
		}
	}
	return nil
}

func readBackupManifest(archive *tar.Reader) (rows []manifest.Row, err error) {
	header, err := archive.Next()
	if err != nil || header.Name != backupManifestName {
		return nil, usererror.Newf("this is not a file that `tokenmargin backup` wrote")
	}
	if version, err := strconv.Atoi(header.PAXRecords[formatPAXKey]); err != nil || version > formatVersion {
		return nil, usererror.Newf(
			"the backup has storage format %q and this program knows up to %d; upgrade tokenmargin",
			header.PAXRecords[formatPAXKey],
			formatVersion,
		)
	}
	encodedRows, err := io.ReadAll(archive)
	if err != nil || fmt.Sprintf("%016x", xxh3.Hash(encodedRows)) != header.PAXRecords[checksumPAXKey] {
		return nil, usererror.Newf("%s is cut off or altered in the backup; use another copy", backupManifestName)
	}
	err = manifest.DecodeValue(encodedRows, &rows)
	return rows, err
}

func archiveFile(dir *disk.Dir, archive *tar.Writer, fileInfo disk.FileInfo) error {
	file, err := os.Open(dir.GetPath(fileInfo.Name))
	if err != nil {
		return err
	}
	defer file.Close()
	if err := archive.WriteHeader(&tar.Header{Name: fileInfo.Name, Size: fileInfo.Size, Mode: 0o600}); err != nil {
		return err
	}
	_, err = io.Copy(archive, file)
	return err
}

// readBackup reads archive into one pendingChange. File names in the archive are never used as paths.
func readBackup(dir *disk.Dir, archive *tar.Reader) (*pendingChange, error) {
	rows, err := readBackupManifest(archive)
	if err != nil {
		return nil, err
	}
	change := &pendingChange{}
	for _, row := range rows {
		switch row.Kind {
		case kindSegment:
			change.addedSegments = append(change.addedSegments, &snapshot.Segment{})
			err = errors.Join(err, manifest.DecodeValue(row.Value, change.addedSegments[len(change.addedSegments)-1]))
		case kindRun:
			var run index.Run
			err = errors.Join(err, manifest.DecodeValue(row.Value, &run))
			run.Name = disk.GenerateTempName()
			change.entries = append(change.entries, manifest.Entry{Kind: kindRun, Key: run.Name, Value: run})
		case kindCommit:
		default:
			change.entries = append(change.entries, manifest.Entry{Kind: row.Kind, Key: row.Key, Value: row.Value})
		}
	}
	if err != nil {
		return nil, err
	}
	slices.SortFunc(change.addedSegments, func(a, b *snapshot.Segment) int { return int(a.ID) - int(b.ID) })
	for _, seg := range change.addedSegments {
		if _, err := archive.Next(); err != nil {
			return nil, usererror.Newf("the backup is cut off before %s; use another copy", seg.Name)
		}
		file, err := dir.CreateTempFile()
		if err != nil {
			return nil, err
		}
		if _, err := io.Copy(file, archive); err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			file.Discard()
			return nil, err
		}
		fileInfo, err := file.FinishWriting(true)
		if err != nil {
			return nil, err
		}
		if fileInfo.Size != seg.Size || fileInfo.Checksum != seg.Checksum {
			return nil, usererror.Newf("%s is cut off or altered in the backup; use another copy", seg.Name)
		}
		seg.FileInfo = fileInfo
	}
	return change, nil
}
