package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// writeEscaped calls write with file, wrapped in a terminalWriter if file is a terminal.
func writeEscaped(file *os.File, write func(io.Writer) error) error {
	if !term.IsTerminal(int(file.Fd())) {
		return write(file)
	}
	terminal := &terminalWriter{out: file}
	err := write(terminal)
	return cmp.Or(err, terminal.writePending(true))
}

// terminalWriter escapes control characters as \uXXXX, except line endings and tabs. JSON and YAML contain them only
// in quoted strings, where the escape is equivalent.
type terminalWriter struct {
	out io.Writer
	// pendingBytes holds an incomplete UTF-8 sequence or CRLF that the next write completes.
	pendingBytes []byte
}

func (w *terminalWriter) Write(text []byte) (int, error) {
	w.pendingBytes = append(w.pendingBytes, text...)
	if err := w.writePending(false); err != nil {
		return 0, err
	}
	return len(text), nil
}

func (w *terminalWriter) writePending(isFinal bool) error {
	text := w.pendingBytes
	escapedText := make([]byte, 0, len(text))
	for len(text) > 0 {
		if !isFinal && (!utf8.FullRune(text) || string(text) == "\r") {
			break
		}
		character, size := utf8.DecodeRune(text)
		// A carriage return without a line feed would let text overwrite the current line.
		isLayout := character == '\n' || character == '\t' || character == '\r' && len(text) > 1 && text[1] == '\n'
		if !isLayout && (unicode.IsControl(character) || unicode.Is(unicode.Bidi_Control, character)) {
			escapedText = fmt.Appendf(escapedText, `\u%04x`, character)
		} else {
			// An invalid byte, which may be a C1 control, becomes U+FFFD.
			escapedText = utf8.AppendRune(escapedText, character)
		}
		text = text[size:]
	}
	w.pendingBytes = append(w.pendingBytes[:0], text...)
	if len(escapedText) == 0 {
		return nil
	}
	_, err := w.out.Write(escapedText)
	return err
}
