package wal

import (
	"encoding/binary"
	"fmt"
	"os"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/usage"
)

// Directory holds the log files.
const Directory = "inbox"

// Metadata is the manifest value that identifies the current log file.
type Metadata struct {
	Number int64 `json:"number"`
	// Fields are the layout of the file's records.
	Fields []string `json:"fields"`
}

// NewMetadata returns the metadata of a log file that this version writes.
func NewMetadata(number int64) Metadata {
	return Metadata{Number: number, Fields: usage.AllFields.ListNames()}
}

// FormatFileName returns the name of the log file with number.
func FormatFileName(number int64) string { return fmt.Sprintf("%s/%06d.log", Directory, number) }

// Frame holds the WAL changes of one commit.
type Frame struct {
	Records [][]byte
	// DeadRows are the WAL rows that the commit marks as dead.
	DeadRows []uint32
}

// WriteFrame makes frame durable. If requiredCommit is not 0, the frame is valid only once the database has that
// commit, which makes both writes atomic.
func (l *Log) WriteFrame(frame *Frame, requiredCommit int64) error {
	header := binary.AppendUvarint(nil, uint64(requiredCommit))
	header = binary.AppendUvarint(header, uint64(len(frame.DeadRows)))
	for _, row := range frame.DeadRows {
		header = binary.AppendUvarint(header, uint64(row))
	}
	return l.file.AppendFrame(append([][]byte{header}, frame.Records...)...)
}

// LoadFile replaces the contents of l with the frames that are valid at commitCount. The file has rows only after a
// crash or a failed write.
func (l *Log) LoadFile(dir *disk.Dir, metadata Metadata, commitCount int64) (err error) {
	fileName := FormatFileName(metadata.Number)
	layout := make(usage.FieldLayout, len(metadata.Fields))
	for i, name := range metadata.Fields {
		var isKnown bool
		layout[i], isKnown = usage.FindFieldByName(name)
		if !isKnown {
			return fmt.Errorf("%s has the unknown field %q; upgrade tokenmargin", dir.GetPath(fileName), name)
		}
	}
	l.Close()
	*l = Log{dir: dir, number: metadata.Number}
	var record usage.Record
	var reencodedRecords []byte
	l.file, err = dir.ReadLog(fileName, func(remainingBytes []byte) bool {
		readUvarint := func() uint64 {
			value, size := binary.Uvarint(remainingBytes)
			remainingBytes = remainingBytes[size:]
			return value
		}
		if requiredCommit := int64(readUvarint()); requiredCommit > commitCount {
			return false
		}
		for range readUvarint() {
			l.deadRows.AddRow(uint32(readUvarint()))
		}
		for len(remainingBytes) > 0 {
			remainingBytes = layout.DecodeRecord(remainingBytes, &record)
			reencodedRecords = record.AppendEncoded(reencodedRecords)
		}
		return true
	})
	batch := ParseBatch(0, reencodedRecords)
	if len(batch.Rows) > 0 {
		l.AppendRows(&batch, nil)
	}
	return err
}

// ResumeFile opens the loaded file for appending, if it exists.
func (l *Log) ResumeFile() error {
	if _, err := os.Stat(l.dir.GetPath(l.file.GetName())); err != nil {
		return nil //nolint:nilerr // WriteFrame creates the file, or reports why it cannot.
	}
	return l.file.OpenForAppend()
}

// RotateFile empties l and switches to the next file, whose Metadata the caller has committed.
func (l *Log) RotateFile() {
	l.Close()
	clear(l.lastLinkByKey)
	*l = Log{
		dir:              l.dir,
		file:             l.dir.NewLog(FormatFileName(l.number + 1)),
		number:           l.number + 1,
		isLayoutRecorded: true,
		rows:             make([][]byte, 0, len(l.rows)),
		lastLinkByKey:    l.lastLinkByKey,
		links:            l.links[:0],
	}
}

// IsLayoutRecorded is false after LoadFile, because another version may have written the file.
func (l *Log) IsLayoutRecorded() bool { return l.isLayoutRecorded }

// RecordLayout returns the Metadata that the caller must commit together with the next frame.
func (l *Log) RecordLayout() Metadata {
	l.isLayoutRecorded = true
	return NewMetadata(l.number)
}

// GetFileNumber returns the number of the current file.
func (l *Log) GetFileNumber() int64 { return l.number }

// GetFileName returns the name of the current file.
func (l *Log) GetFileName() string { return l.file.GetName() }

// GetFileSize returns the size of the file's valid frames, in bytes.
func (l *Log) GetFileSize() int64 { return l.file.GetSize() }

// Close closes the file, if one is open.
func (l *Log) Close() { l.file.Close() }
