package snapshot

import (
	"sync"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/usage"
)

// FileSet reads a directory's immutable files, and deletes each retired file once no reader has it pinned. It is safe
// for concurrent use.
type FileSet struct {
	dir           *disk.Dir
	onRemove      func(name string)
	verifiedNames sync.Map // The files whose checksum has been verified.

	pinMutex sync.Mutex
	pins     filePins
}

// NewFileSet returns the files of dir.
func NewFileSet(dir *disk.Dir) *FileSet {
	return &FileSet{dir: dir, onRemove: func(string) {}}
}

// SetRemovalHook makes f call onRemove for each file that it deletes, so that a cache can evict the file. It must be
// called before any concurrent use.
func (f *FileSet) SetRemovalHook(onRemove func(name string)) { f.onRemove = onRemove }

// MarkVerified exempts a file that this process wrote from VerifyChecksum.
func (f *FileSet) MarkVerified(name string) { f.verifiedNames.Store(name, true) }

// ResetVerification makes VerifyChecksum read every file again.
func (f *FileSet) ResetVerification() { f.verifiedNames.Clear() }

// VerifyChecksum compares a file with its committed checksum, once per process.
func (f *FileSet) VerifyChecksum(file disk.FileInfo) error {
	if _, isVerified := f.verifiedNames.Load(file.Name); isVerified {
		return nil
	}
	if err := f.dir.VerifyChecksum(file); err != nil {
		return err
	}
	f.verifiedNames.Store(file.Name, true)
	return nil
}

// ReadRecords calls visit for each of rows in seg.
func (f *FileSet) ReadRecords(seg *Segment, rows segment.RowSet, visit func(uint32, *usage.Record) error) error {
	return f.ReadFields(seg, usage.AllFields, rows, visit)
}

// ReadFields is like ReadRecords, but decodes only fields.
func (f *FileSet) ReadFields(
	seg *Segment,
	fields usage.FieldSet,
	rows segment.RowSet,
	visit func(uint32, *usage.Record) error,
) error {
	if rows.IsEmpty() {
		return nil
	}
	if err := f.VerifyChecksum(seg.FileInfo); err != nil {
		return err
	}
	return segment.ReadRecords(f.dir.GetPath(seg.Name), fields, rows, visit)
}

// FilterRows returns the subset of rows that satisfies predicate, decoding only fields.
func (f *FileSet) FilterRows(
	seg *Segment,
	fields usage.FieldSet,
	rows segment.RowSet,
	predicate func(*usage.Record) bool,
) (matchingRows segment.RowSet, err error) {
	err = f.ReadFields(seg, fields, rows, func(row uint32, record *usage.Record) error {
		if predicate(record) {
			matchingRows.AddRow(row)
		}
		return nil
	})
	return matchingRows, err
}

// RemoveTemporaryFile deletes file unless it has been published.
func (f *FileSet) RemoveTemporaryFile(file disk.FileInfo) {
	if disk.IsTemp(file.Name) {
		f.removeFile(file.Name)
	}
}

func (f *FileSet) removeFile(name string) {
	f.dir.RemoveBestEffort(name)
	f.verifiedNames.Delete(name)
	f.onRemove(name)
}
