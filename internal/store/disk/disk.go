// Package disk performs all file modifications in a data directory, so that the order of writes, syncs and renames is
// centralised and testable.
package disk

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/zeebo/xxh3"
)

// TempDirectory holds unpublished files.
const TempDirectory = "tmp"

// Dir is a data directory. Names are relative to it and use slashes.
type Dir struct {
	Root string
	// BeforeOperation, if set, is called before each operation. An error from it fails the operation.
	BeforeOperation func(operation, name string) error

	overflow overflowState
}

// GetPath returns the file system path for name.
func (d *Dir) GetPath(name string) string {
	root := d.overflow.root.Load()
	if root != nil && IsOverflow(name) {
		return filepath.Join(*root, filepath.FromSlash(strings.TrimPrefix(name, OverflowPrefix)))
	}
	return filepath.Join(d.Root, filepath.FromSlash(name))
}

// RunOperation calls BeforeOperation and then run, and adds operation and the path of name to any error.
func (d *Dir) RunOperation(operation, name string, run func() error) (err error) {
	if d.BeforeOperation != nil {
		err = d.BeforeOperation(operation, name)
	}
	if err == nil {
		err = run()
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", operation, d.GetPath(name), err)
	}
	return nil
}

// GenerateTempName returns an unused name in TempDirectory.
func GenerateTempName() string { return TempDirectory + "/" + rand.Text() }

// IsTemp reports whether a name is in a temporary directory.
func IsTemp(name string) bool {
	return strings.HasPrefix(strings.TrimPrefix(name, OverflowPrefix), TempDirectory+"/")
}

// FileInfo describes a completely written file.
type FileInfo struct {
	Name     string `json:"name"`
	Size     int64  `json:"size"`
	Checksum uint64 `json:"checksum"`
}

// TempFile is a temporary file that is being written.
type TempFile struct {
	*bufio.Writer
	writer hashingWriter
}

type hashingWriter struct {
	dir  *Dir
	file *os.File
	info FileInfo
	hash *xxh3.Hasher
}

func (w *hashingWriter) Write(data []byte) (n int, err error) {
	err = w.dir.RunOperation("write", w.info.Name, func() error {
		n, err = w.file.Write(data)
		return err
	})
	w.info.Size += int64(n)
	_, _ = w.hash.Write(data[:n]) // Writing to a hash never fails.
	return n, err
}

// CreateTempFile creates a temporary file with mode 0600.
func (d *Dir) CreateTempFile() (*TempFile, error) {
	tempFile := &TempFile{writer: hashingWriter{dir: d, info: FileInfo{Name: d.NewTempName()}, hash: xxh3.New()}}
	tempFile.Writer = bufio.NewWriterSize(&tempFile.writer, 128<<10)
	return tempFile, d.RunOperation("create", tempFile.writer.info.Name, func() (err error) {
		tempFile.writer.file, err = os.OpenFile(
			d.GetPath(tempFile.writer.info.Name),
			os.O_WRONLY|os.O_CREATE|os.O_EXCL,
			0o600,
		)
		return err
	})
}

// FinishWriting closes the file, syncing it first if shouldSync is true. A derived file needs no sync, because its
// checksum detects a torn write.
func (f *TempFile) FinishWriting(shouldSync bool) (FileInfo, error) {
	err := f.Flush()
	if err == nil && shouldSync {
		err = f.writer.dir.RunOperation("sync", f.writer.info.Name, f.writer.file.Sync)
	}
	if err == nil {
		err = f.writer.dir.RunOperation("close", f.writer.info.Name, f.writer.file.Close)
	}
	if err != nil {
		f.Discard()
		return FileInfo{}, err
	}
	f.writer.info.Checksum = f.writer.hash.Sum64()
	return f.writer.info, nil
}

// Discard closes and removes an unfinished file.
func (f *TempFile) Discard() {
	_ = f.writer.file.Close()
	f.writer.dir.RemoveBestEffort(f.writer.info.Name)
}

// ErrCrossDevice rejects a move into or out of the overflow directory.
var ErrCrossDevice = errors.New("the file was written while the disk was full")

// MoveFile renames a file to its final name. Call SyncDirectory to make the rename durable.
func (d *Dir) MoveFile(info *FileInfo, name string) error {
	return d.RunOperation("rename", info.Name+" to "+name, func() error {
		if IsOverflow(info.Name) != IsOverflow(name) {
			return ErrCrossDevice
		}
		if err := os.MkdirAll(filepath.Dir(d.GetPath(name)), 0o700); err != nil {
			return err
		}
		if err := os.Rename(d.GetPath(info.Name), d.GetPath(name)); err != nil {
			return err
		}
		info.Name = name
		return nil
	})
}

// SyncDirectory makes the entries of a directory durable.
func (d *Dir) SyncDirectory(name string) error {
	return d.RunOperation("sync-directory", name, func() error {
		directory, err := os.Open(d.GetPath(name))
		if err != nil {
			return err
		}
		return errors.Join(directory.Sync(), directory.Close())
	})
}

// RemoveBestEffort deletes an unreferenced file or directory. Errors are ignored, because they only waste space until
// the data directory is next opened.
func (d *Dir) RemoveBestEffort(name string) { _ = d.RemovePath(name) }

// RemovePath is like RemoveBestEffort, but returns the error.
func (d *Dir) RemovePath(name string) error {
	return d.RunOperation("remove", name, func() error { return os.RemoveAll(d.GetPath(name)) })
}

// ComputeFileInfo reads a file and returns its size and checksum.
func (d *Dir) ComputeFileInfo(name string) (FileInfo, error) {
	file, err := os.Open(d.GetPath(name))
	if err != nil {
		return FileInfo{}, err
	}
	defer file.Close()
	hash := xxh3.New()
	size, err := bufio.NewReaderSize(struct{ io.Reader }{Reader: file}, 256<<10).WriteTo(hash)
	return FileInfo{Name: name, Size: size, Checksum: hash.Sum64()}, err
}

// CorruptionError reports that a file differs from its committed state.
type CorruptionError struct{ Path, Cause string }

func (e *CorruptionError) Error() string {
	return fmt.Sprintf("%s is damaged: %s; restore it from a backup", e.Path, e.Cause)
}

// VerifySize returns a CorruptionError if the file is missing or its size differs.
func (d *Dir) VerifySize(expected FileInfo) error {
	info, err := os.Stat(d.GetPath(expected.Name))
	switch {
	case errors.Is(err, os.ErrNotExist):
		return &CorruptionError{Path: d.GetPath(expected.Name), Cause: "the file is missing"}
	case err == nil && info.Size() != expected.Size:
		return &CorruptionError{
			Path:  d.GetPath(expected.Name),
			Cause: fmt.Sprintf("it has %d bytes instead of %d", info.Size(), expected.Size),
		}
	}
	return err
}

// VerifyChecksum returns a CorruptionError if the file is missing or its size or checksum differs.
func (d *Dir) VerifyChecksum(expected FileInfo) error {
	if err := d.VerifySize(expected); err != nil {
		return err
	}
	actual, err := d.ComputeFileInfo(expected.Name)
	if err == nil && actual != expected {
		return &CorruptionError{Path: d.GetPath(expected.Name), Cause: "its checksum has changed"}
	}
	return err
}
