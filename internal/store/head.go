package store

import (
	"encoding/binary"
	"fmt"
	"os"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/wal"
)

// headPosition is the last committed position of the database and the WAL. The HEAD file is written after each commit
// and never synced, so it can lag but never lead. A database or WAL behind this position has lost commits, which is
// otherwise undetectable if a log is truncated at a frame boundary.
type headPosition struct{ CommitCount, LogNumber, LogSize int64 }

const kindCommit = "commit"

// headFile is the open HEAD file. Its zero value is closed.
type headFile struct{ file *os.File }

// validatePosition opens the file if necessary, and returns a disk.CorruptionError if loaded is behind it.
func (h *headFile) validatePosition(dir *disk.Dir, loaded headPosition) (err error) {
	if h.file == nil {
		h.file, err = os.OpenFile(dir.GetPath(headFileName), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
	}
	var expected headPosition
	encoded := make([]byte, binary.Size(expected))
	// A new or truncated file decodes as position 0.
	byteCount, _ := h.file.ReadAt(encoded, 0)
	_, _ = binary.Decode(encoded[:byteCount], binary.LittleEndian, &expected)
	switch {
	case expected.CommitCount > loaded.CommitCount:
		const format = "with its log, %s.wal, it ends at commit %d of %d"
		return &disk.CorruptionError{
			Path:  dir.GetPath(manifest.FileName),
			Cause: fmt.Sprintf(format, manifest.FileName, loaded.CommitCount, expected.CommitCount),
		}
	case expected.LogNumber == loaded.LogNumber && expected.LogSize > loaded.LogSize:
		return &disk.CorruptionError{
			Path:  dir.GetPath(wal.FormatFileName(loaded.LogNumber)),
			Cause: fmt.Sprintf("only %d of its %d bytes can be read", loaded.LogSize, expected.LogSize),
		}
	}
	return nil
}

func (h *headFile) writePosition(position headPosition) {
	encoded, _ := binary.Append(nil, binary.LittleEndian, position)
	_, _ = h.file.WriteAt(encoded, 0) // A stale HEAD file is harmless.
}

func (h *headFile) closeFile() error {
	if h.file == nil {
		return nil
	}
	return h.file.Close()
}

// getHeadPosition returns the position of the in-memory state. The caller must hold s.writeMutex.
func (s *Store) getHeadPosition() headPosition {
	return headPosition{CommitCount: s.commitCount, LogNumber: s.wal.GetFileNumber(), LogSize: s.wal.GetFileSize()}
}
