// Package plaintext makes untrusted text safe to show in a terminal or a chat message.
package plaintext

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// EscapeControlCharacters escapes control characters and invalid UTF-8, so that text is safe to print to a terminal.
func EscapeControlCharacters(text string) string {
	isControlCharacter := func(character rune) bool {
		return unicode.IsControl(character) || unicode.Is(unicode.Bidi_Control, character)
	}
	if !strings.ContainsFunc(text, isControlCharacter) && utf8.ValidString(text) {
		return text
	}
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}
