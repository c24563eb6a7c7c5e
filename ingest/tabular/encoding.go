package tabular

import (
	"bytes"
	"io"

	"tokenmargin/ingest/value"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// BOM is the byte-order mark of UTF-8.
var BOM = []byte("\xef\xbb\xbf")

// DetectUTF16 returns the UTF-16 encoding of the text that starts with head, or nil if it is not UTF-16.
func DetectUTF16(head []byte) encoding.Encoding {
	switch {
	case len(head) < 4:
	case head[0] == 0xff && head[1] == 0xfe, head[0] != 0 && head[1] == 0 && head[2] != 0 && head[3] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case head[0] == 0xfe && head[1] == 0xff, head[0] == 0 && head[1] != 0 && head[2] == 0 && head[3] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	return nil
}

// carriageReturnReader converts CR line endings, as written by Excel's "CSV (Macintosh)", to LF.
type carriageReturnReader struct{ io.Reader }

func (r carriageReturnReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	copy(buffer, bytes.ReplaceAll(buffer[:n], []byte{'\r'}, newline))
	return n, err
}

// DecodeText converts UTF-16, Windows-1252 or UTF-8 with a byte-order mark to UTF-8 without one.
func DecodeText(text []byte) []byte {
	if utf16Encoding := DetectUTF16(text); utf16Encoding != nil {
		text, _ = utf16Encoding.NewDecoder().Bytes(text) // The decoder replaces invalid sequences instead of failing.
	}
	return []byte(value.ConvertToUTF8(string(bytes.TrimPrefix(text, BOM))))
}
