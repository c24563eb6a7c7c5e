package value

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/text/width"

	"tokenmargin/internal/money"
)

// parseDigits parses text that consists of 1 to 18 ASCII digits, the fast path for nearly every count.
func parseDigits(text string) (n int64, ok bool) {
	for i := range len(text) {
		digit := text[i] - '0'
		if digit > 9 {
			return 0, false
		}
		n = n*10 + int64(digit)
	}
	return n, len(text) > 0 && len(text) <= 18
}

// ParseInteger parses an integer. It also accepts forms such as 820.0, 1,234 and 1.2e3.
func (l *Locale) ParseInteger(value Value) (int64, error) {
	if value.Type == TypeInteger {
		return value.Int, nil
	}
	if n, ok := parseDigits(value.Text); ok {
		return n, nil
	}
	amount, err := l.parseNumber(value, true)
	if err != nil {
		return 0, err
	}
	if amount != amount.Round(0) {
		return 0, fmt.Errorf("%s is not a whole number", value.FormatForError())
	}
	return amount.ToInt64(), nil
}

// ParseDecimal parses an exact decimal. It also accepts forms such as 0,30 and $1,200.50.
func (l *Locale) ParseDecimal(value Value) (money.Amount, error) { return l.parseNumber(value, false) }

func (l *Locale) parseNumber(value Value, isInteger bool) (money.Amount, error) {
	text := value.String()
	if value.Type == TypeText || value.Type == TypeEscapedText {
		var err error
		text, err = l.delocalizeNumber(text, isInteger)
		if err != nil {
			return money.Zero, err
		}
	}
	amount, err := money.Parse(text)
	switch {
	case errors.Is(err, money.ErrRange):
		return amount, fmt.Errorf("%s is too large", value.FormatForError())
	case err != nil && strings.ContainsAny(text, "€£¥₹"):
		return amount, fmt.Errorf("%s is not in US dollars: convert it", value.FormatForError())
	case err != nil:
		return amount, fmt.Errorf("%s is not a number", value.FormatForError())
	}
	return amount, nil
}

var (
	numberSymbolReplacer = strings.NewReplacer("US$", "", "USD", "", "usd", "", "$", "", "−", "-",
		"\u00a0", " ", "\u202f", " ", "\u2009", " ", "'", " ", "’", " ")
	// Groups have three digits. Groups before the last may have two, as in Indian numbering.
	groupedDigitsPattern = regexp.MustCompile(`^[1-9]\d{0,2}([., ]\d{2,3})*[., ]\d{3}$`)
)

// delocalizeNumber rewrites text with a decimal point and no grouping. If text is not a number, it returns a string
// that money.Parse rejects.
func (l *Locale) delocalizeNumber(text string, isInteger bool) (string, error) {
	original := text
	sign := ""
	if strings.ContainsFunc(text, func(character rune) bool {
		return character > '9' || character < '0' && character != '.' && character != ','
	}) {
		text = strings.TrimSpace(numberSymbolReplacer.Replace(width.Narrow.String(text)))
		if strings.HasPrefix(text, "-") || strings.HasSuffix(text, "-") ||
			strings.HasPrefix(text, "(") && strings.HasSuffix(text, ")") {
			sign = "-"
			text = strings.Trim(text, "-() ")
		}
	}
	integerPart := text
	fractionPart := ""
	if markIndex := strings.LastIndexAny(text, ".,"); markIndex >= 0 {
		isDecimal, err := l.isDecimalMark(text, markIndex, isInteger)
		if err != nil {
			return "", err
		}
		if isDecimal {
			integerPart = text[:markIndex]
			fractionPart = text[markIndex+1:]
			if strings.IndexByte(integerPart, text[markIndex]) >= 0 {
				return "?" + original, nil
			}
		}
	}
	if strings.ContainsAny(integerPart, "., ") {
		if !groupedDigitsPattern.MatchString(integerPart) {
			return "?" + original, nil
		}
		integerPart = strings.Join(
			strings.FieldsFunc(integerPart, func(character rune) bool { return character < '0' }),
			"",
		)
	}
	switch {
	case fractionPart == "":
		return sign + integerPart, nil
	case integerPart == "":
		integerPart = "0"
	}
	return sign + integerPart + "." + fractionPart, nil
}

// isDecimalMark reports whether the last point or comma in text, at markIndex, is a decimal mark instead of a
// thousands separator.
func (l *Locale) isDecimalMark(text string, markIndex int, isInteger bool) (bool, error) {
	asDecimal := No
	asGrouping := Yes // The DecimalComma state that each interpretation implies.
	if text[markIndex] == ',' {
		asDecimal = Yes
		asGrouping = No
	}
	inference := &l.DecimalComma
	if override := inference.GetOverride(); override != Unknown {
		return override == asDecimal, nil
	}
	_, hasDigitsBefore := parseDigits(text[:markIndex])
	_, hasDigitsAfter := parseDigits(text[markIndex+1:])
	switch {
	case strings.IndexByte(text[:markIndex], text[markIndex]) >= 0:
		if groupedDigitsPattern.MatchString(text) {
			inference.AddEvidence(asGrouping)
		}
		return false, nil
	case !hasDigitsBefore || !hasDigitsAfter || markIndex > 3 || text[0] == '0' || len(text)-markIndex != 4:
		if hasDigitsAfter && strings.Trim(text, "0123456789., ") == "" {
			inference.AddEvidence(asDecimal)
		}
		return true, nil
	}
	if inferredState := inference.ResolveState(); inferredState != Unknown {
		return inferredState == asDecimal, nil
	}
	// For an integer field, 1,234 cannot contain a decimal comma. 1.234 could be an erroneous fraction, so it stays
	// ambiguous until other numbers determine the format.
	if isInteger && text[markIndex] == ',' && text[markIndex+1:] != "000" {
		inference.AddEvidence(asGrouping)
		return false, nil
	}
	if l.isInferenceFinished.Load() {
		switch {
		case isInteger && (text[markIndex] == ',' || l.UsesSemicolons):
			return false, nil
		case !isInteger && text[markIndex] == '.' && !l.UsesSemicolons:
			return true, nil
		}
	}
	return false, AmbiguityError(
		fmt.Sprintf(
			"%q could have a decimal mark or a thousands separator: give --decimal point or --decimal comma",
			text,
		),
	)
}
