package tabular

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"tokenmargin/ingest/value"
)

// headerSearchRows is the number of leading rows that are searched for the header.
const headerSearchRows = 30

// scoreHeaderRow scores row as a header candidate: 1 for each cell that starts with a letter, plus 1000 if it is a
// known column name.
func scoreHeaderRow(row []string, isKnownColumn func(string) bool) (score int) {
	for _, text := range row {
		name := value.CleanText(text)
		if name == "" || len(name) > 100 || !unicode.IsLetter([]rune(name)[0]) {
			continue
		}
		score++
		if isKnownColumn(name) {
			score += 1000
		}
	}
	return score
}

// header converts the cells of a CSV or worksheet row to named members.
type header struct {
	names []string
	// allowShortRows accepts rows that omit trailing cells.
	allowShortRows bool
}

var fullWidthBracketReplacer = strings.NewReplacer("（", "(", "）", ")")

func newHeader(row []string) *header {
	header := &header{}
	for _, name := range row {
		header.names = append(header.names, fullWidthBracketReplacer.Replace(value.CleanText(value.TruncateName(name))))
	}
	for len(header.names) > 0 && header.names[len(header.names)-1] == "" {
		header.names = header.names[:len(header.names)-1]
	}
	return header
}

func (h *header) visitRow(scratch *Scratch, line int64, cells []string, visitor Visitor) error {
	firstNonBlankIndex := slices.IndexFunc(cells, isNonBlank)
	switch {
	case firstNonBlankIndex < 0:
		return nil
	case h.isNonDataRow(cells, firstNonBlankIndex):
		visitor.SkipRow()
		return nil
	case len(cells) > len(h.names) && slices.ContainsFunc(cells[len(h.names):], isNonBlank),
		len(cells) < len(h.names) && !h.allowShortRows:
		return visitor.RejectRow(
			line,
			fmt.Sprintf(
				"has %d cells where the header has %d: put quotes around a value that holds the separator",
				len(cells),
				len(h.names),
			),
		)
	}
	scratch.members = slices.Grow(scratch.members[:0], len(h.names))[:len(h.names)]
	for i, name := range h.names {
		var text string
		if i < len(cells) {
			text = cells[i]
		}
		// Exports prefix an apostrophe to text that a spreadsheet would evaluate as a formula.
		if len(text) > 1 && text[0] == '\'' && strings.IndexByte("=+-@", text[1]) >= 0 {
			text = text[1:]
		}
		member := &scratch.members[i]
		member.Name = name
		member.Value = value.FromString(text)
	}
	scratch.arena.Reset()
	return visitor.VisitRow(line, scratch.arena.NewObject(scratch.members))
}

func isNonBlank(text string) bool {
	return text != "" && (text[0] > ' ' || strings.TrimSpace(text) != "")
}

// isNonDataRow reports whether cells is a total, a comment, a separator line or a repeated header.
func (h *header) isNonDataRow(cells []string, firstNonBlankIndex int) bool {
	text := cells[firstNonBlankIndex]
	switch text[0] {
	case '#':
		return len(cells) < len(h.names) || strings.HasPrefix(text, "# ")
	case '`':
		return strings.HasPrefix(text, "```")
	case '-', '=':
		return !slices.ContainsFunc(cells, func(cellText string) bool { return strings.Trim(cellText, "-= ") != "" })
	case 'T', 't', 'G', 'S':
		for _, label := range []string{"total", "totals", "grand total", "subtotal", "sum"} {
			// A customer may be named Total, but then its row also contains other text or a date.
			if value.IsSameName(text, label) && !slices.ContainsFunc(cells[firstNonBlankIndex+1:], isWordOrDate) {
				return true
			}
		}
	}
	lastIndex := len(h.names) - 1
	return lastIndex > 0 && lastIndex < len(cells) && cells[lastIndex] == h.names[lastIndex] &&
		strings.HasSuffix(cells[0], h.names[0])
}

func isWordOrDate(text string) bool {
	return strings.ContainsFunc(text, unicode.IsLetter) || strings.Count(text, "-")+strings.Count(text, "/") > 1
}
