package disk

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/zeebo/xxh3"
)

// Log is an append-only file of frames, each with a checksum, a length and a payload.
type Log struct {
	dir            *Dir
	name           string
	file           *os.File
	committedBytes int64
	fileBytes      int64 // Includes any zero padding after the frames.
	buffer         []byte
}

const (
	frameHeaderBytes = 8 + 4
	// paddingBytes is the number of zeros written after a small frame that extends the file. Later frames overwrite
	// them, so their syncs need no metadata update.
	paddingBytes = 256 << 10
)

// NewLog returns an empty log. The file is created on the first append.
func (d *Dir) NewLog(name string) *Log { return &Log{dir: d, name: name} }

// ReadLog reads a log, which need not exist, without modifying it. It calls acceptFrame for each frame, and stops at
// the first torn or rejected one.
func (d *Dir) ReadLog(name string, acceptFrame func(frame []byte) bool) (*Log, error) {
	log := d.NewLog(name)
	remainingBytes, err := os.ReadFile(d.GetPath(name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for len(remainingBytes) >= frameHeaderBytes {
		endOffset := frameHeaderBytes + int(binary.LittleEndian.Uint32(remainingBytes[8:]))
		if endOffset > len(remainingBytes) ||
			xxh3.Hash(remainingBytes[8:endOffset]) != binary.LittleEndian.Uint64(remainingBytes) ||
			!acceptFrame(remainingBytes[frameHeaderBytes:endOffset]) {
			break
		}
		log.committedBytes += int64(endOffset)
		remainingBytes = remainingBytes[endOffset:]
	}
	return log, nil
}

// GetName returns the log's name relative to the data directory.
func (l *Log) GetName() string { return l.name }

// GetSize returns the total size of the accepted frames in bytes.
func (l *Log) GetSize() int64 { return l.committedBytes }

// OpenForAppend truncates the file to the accepted frames and syncs it, because a killed process may not have.
func (l *Log) OpenForAppend() error {
	err := l.dir.RunOperation("open", l.name, func() (err error) {
		l.file, err = os.OpenFile(l.dir.GetPath(l.name), os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		return errors.Join(l.truncateUncommitted(), l.file.Sync())
	})
	if err == nil {
		err = errors.Join(l.dir.SyncDirectory(path.Dir(l.name)), l.dir.SyncDirectory("."))
	}
	if err != nil {
		l.Close()
	}
	return err
}

// AppendFrame durably appends one frame whose payload is the concatenation of parts.
func (l *Log) AppendFrame(parts ...[]byte) error {
	if l.file == nil {
		if err := l.OpenForAppend(); err != nil {
			return err
		}
	}
	frame := slices.Grow(l.buffer[:0], frameHeaderBytes)[:frameHeaderBytes]
	for _, part := range parts {
		frame = append(frame, part...)
	}
	binary.LittleEndian.PutUint32(frame[8:], uint32(len(frame)-frameHeaderBytes))
	binary.LittleEndian.PutUint64(frame, xxh3.Hash(frame[8:]))
	endOffset := l.committedBytes + int64(len(frame))
	if endOffset > l.fileBytes && len(frame) < paddingBytes/8 {
		frame = append(frame, make([]byte, paddingBytes)...)
	}
	l.buffer = frame
	l.fileBytes = max(l.fileBytes, l.committedBytes+int64(len(frame)))
	err := l.dir.RunOperation("write", l.name, func() error {
		_, err := l.file.WriteAt(frame, l.committedBytes)
		return err
	})
	if err == nil {
		err = l.dir.RunOperation("sync", l.name, l.file.Sync)
	}
	if err != nil {
		// After a failed sync the frame can be readable without being durable, so truncate it.
		return errors.Join(err, l.dir.RunOperation("truncate", l.name, l.truncateUncommitted))
	}
	l.committedBytes = endOffset
	return nil
}

func (l *Log) truncateUncommitted() error {
	l.fileBytes = l.committedBytes
	return l.file.Truncate(l.committedBytes)
}

// Close closes the file. All frames are already synced.
func (l *Log) Close() {
	if l != nil && l.file != nil {
		_ = l.file.Close()
		l.file = nil
	}
}
