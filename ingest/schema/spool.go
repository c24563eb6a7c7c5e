package schema

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"

	"tokenmargin/ingest/value"
)

// spoolChunkBytes is the size at which a Spool writes its in-memory chunk to disk.
const spoolChunkBytes = 1 << 20

// Spool buffers a table's rows until the entire file is known to be within its limits. All chunks except the last
// are in a temporary file.
//
// A row is encoded as its line number, its members and a 0. A member is encoded as its name code, type, integer and
// text. Numbers are uvarints, and text is length-prefixed.
type Spool struct {
	TempDirectory string
	// names are the member names that appendValue references by index.
	names      []string
	rowCount   int
	chunk      []byte
	file       *os.File
	chunkSizes []int
}

const (
	endOfRowCode = iota
	// inlineNameCode is followed by the name as length-prefixed text.
	inlineNameCode
	firstNameCode
)

// BeginRow starts a row that EndRow completes.
func (s *Spool) BeginRow(line int64) { s.chunk = binary.AppendUvarint(s.chunk, uint64(line)) }

// appendValue appends a member whose name is s.names[nameIndex].
func (s *Spool) appendValue(nameIndex int, cellValue value.Value) {
	s.chunk = encodeValue(binary.AppendUvarint(s.chunk, uint64(firstNameCode+nameIndex)), cellValue)
}

// AppendMember appends a named value to the current row.
func (s *Spool) AppendMember(member *value.Member) {
	s.chunk = encodeValue(encodeText(append(s.chunk, inlineNameCode), member.Name), member.Value)
}

func encodeValue(chunk []byte, cellValue value.Value) []byte {
	chunk = append(chunk, byte(cellValue.Type))
	chunk = binary.AppendUvarint(chunk, uint64(cellValue.Int))
	return encodeText(chunk, cellValue.Text)
}

func encodeText(chunk []byte, text string) []byte {
	return append(binary.AppendUvarint(chunk, uint64(len(text))), text...)
}

// EndRow completes the current row and writes the chunk to disk if it is full.
func (s *Spool) EndRow() error {
	s.chunk = append(s.chunk, endOfRowCode)
	s.rowCount++
	if len(s.chunk) < spoolChunkBytes {
		return nil
	}
	if s.file == nil {
		file, err := os.CreateTemp(s.TempDirectory, "spool-")
		if err != nil {
			return fmt.Errorf("spool rows: %w", err)
		}
		s.file = file
	}
	if _, err := s.file.Write(s.chunk); err != nil {
		return fmt.Errorf("spool rows: %w", err)
	}
	s.chunkSizes = append(s.chunkSizes, len(s.chunk))
	s.chunk = s.chunk[:0]
	return nil
}

// ReadRows calls visit for each row until it returns false. The members slice is reused, but its strings are copies
// that visit may retain.
func (s *Spool) ReadRows(visit func(line int64, members []value.Member) bool) error {
	var offset int64
	var chunk []byte
	for _, size := range s.chunkSizes {
		chunk = slices.Grow(chunk[:0], size)[:size]
		if _, err := s.file.ReadAt(chunk, offset); err != nil {
			return fmt.Errorf("read spooled rows: %w", err)
		}
		offset += int64(size)
		if !s.decodeChunk(chunk, visit) {
			return nil
		}
	}
	s.decodeChunk(s.chunk, visit)
	return nil
}

func (s *Spool) decodeChunk(chunk []byte, visit func(int64, []value.Member) bool) (isComplete bool) {
	readNumber := func() uint64 {
		number, size := binary.Uvarint(chunk)
		chunk = chunk[size:]
		return number
	}
	readText := func() string {
		length := readNumber()
		text := string(chunk[:length])
		chunk = chunk[length:]
		return text
	}
	var members []value.Member
	for len(chunk) > 0 {
		line := int64(readNumber())
		members = members[:0]
		for code := readNumber(); code != endOfRowCode; code = readNumber() {
			var member value.Member
			if code == inlineNameCode {
				member.Name = readText()
			} else {
				member.Name = s.names[code-firstNameCode]
			}
			member.Type = value.Type(readNumber())
			member.Int = int64(readNumber())
			member.Text = readText()
			members = append(members, member)
		}
		if !visit(line, members) {
			return false
		}
	}
	return true
}

// Close removes the temporary file.
func (s *Spool) Close() {
	if s.file != nil {
		s.file.Close()
		os.Remove(s.file.Name())
	}
}
