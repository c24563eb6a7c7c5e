package configfile

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/goccy/go-yaml/ast"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

var yearMonthPattern = regexp.MustCompile(`^\d+-\d+`)

func getScalarText(node ast.Node) (string, bool) {
	switch typedNode := node.(type) {
	case *ast.LiteralNode:
		return strings.TrimSpace(typedNode.Value.Value), true
	case *ast.StringNode:
		return strings.TrimSpace(typedNode.Value), true
	case ast.ScalarNode:
		return typedNode.GetToken().Value, true
	}
	return "", false
}

// setScalar parses text into target. If text is invalid, it returns a description of the expected format.
func setScalar(text string, target reflect.Value) (expectedFormat string) {
	switch target.Interface().(type) {
	case money.Amount:
		amount, ok := parseNumber(text)
		if !ok {
			return "a number such as 20, 0.35 or 2000000, with no thousands separator"
		}
		target.Set(reflect.ValueOf(amount))
	case calendar.Day:
		date, _, _ := strings.Cut(strings.NewReplacer("/", "-", "T", " ").Replace(text), " ")
		timestamp, err := time.Parse("2006-1-2", date)
		if err != nil || timestamp.Year() < 2000 || timestamp.Year() > 2100 {
			return "a date such as 2026-03-01"
		}
		target.SetInt(int64(calendar.GetDay(timestamp)))
	case calendar.Month:
		timestamp, err := time.Parse("2006-1", yearMonthPattern.FindString(strings.ReplaceAll(text, "/", "-")))
		if err != nil || timestamp.Year() < 2000 || timestamp.Year() > 2100 {
			return "a month such as 2026-03"
		}
		target.SetInt(int64(calendar.GetDay(timestamp).GetMonth()))
	case bool:
		isTrue := slices.Contains([]string{"true", "yes", "on"}, strings.ToLower(text))
		if !isTrue && !slices.Contains([]string{"false", "no", "off"}, strings.ToLower(text)) {
			return "true or false"
		}
		target.SetBool(isTrue)
	case int, int64:
		amount, ok := parseNumber(text)
		if !ok || amount.Ceil() != amount {
			return "a whole number such as 1000, with no thousands separator"
		}
		target.SetInt(amount.ToInt64())
	case string:
		target.SetString(text)
	default: // A named string type is an enumeration, so "Input tokens" is normalized to input_tokens.
		target.SetString(strings.Join(strings.Fields(strings.ToLower(text)), "_"))
	}
	return ""
}

var (
	// A single comma before three digits (1,000) is ambiguous between grouping and a decimal mark, so neither pattern
	// matches it.
	groupedNumberPattern    = regexp.MustCompile(`^\d{1,3}((,\d{3}){2,}|(,\d{3})+\.\d+)$`)
	decimalCommaPattern     = regexp.MustCompile(`^(\d+,(\d{1,2}|\d{4,})|0,\d+)$`)
	magnitudeSuffixReplacer = strings.NewReplacer("k", "e3", "K", "e3", "M", "e6", "B", "e9")
)

// parseNumber parses a decimal number. It also accepts $20, 20%, 2_000_000, 2M and 19,99.
func parseNumber(text string) (money.Amount, bool) {
	text = strings.NewReplacer("_", "", " ", "").Replace(strings.TrimSuffix(strings.TrimPrefix(text, "$"), "%"))
	if groupedNumberPattern.MatchString(text) {
		text = strings.ReplaceAll(text, ",", "")
	} else if decimalCommaPattern.MatchString(text) {
		text = strings.ReplaceAll(text, ",", ".")
	}
	amount, err := money.Parse(magnitudeSuffixReplacer.Replace(text))
	return amount, err == nil
}
