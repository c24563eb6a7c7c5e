package schema

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// Row parses the fields of one reference table row and collects their errors.
type Row struct {
	Line       int64
	values     []value.Member // Keyed by field name, in priority order.
	locale     *value.Locale
	UserErrors *usererror.List
	// IsDryRun is true during locale inference, when results are discarded.
	IsDryRun bool
	// hasAmbiguity is true once any row has had a value that is ambiguous in the current locale.
	hasAmbiguity bool
}

// AddErrorf records an error, prefixed with the row's line number.
func (r *Row) AddErrorf(format string, args ...any) {
	r.UserErrors.AddErrorf("line %d: %s", r.Line, fmt.Sprintf(format, args...))
}

// checkFieldError records err for field and reports whether err is nil. Each kind of ambiguity is recorded only once.
func (r *Row) checkFieldError(field string, err error) bool {
	if _, isAmbiguous := errors.AsType[value.AmbiguityError](err); isAmbiguous {
		r.hasAmbiguity = true
		_, hint, _ := strings.Cut(err.Error(), ": give")
		if slices.ContainsFunc(*r.UserErrors, func(message string) bool { return strings.HasSuffix(message, hint) }) {
			return false
		}
	}
	if err != nil {
		r.AddErrorf("%s %v", field, err)
	}
	return err == nil
}

// GetValue returns the unparsed value of field.
func (r *Row) GetValue(field string) value.Value {
	for _, member := range r.values {
		if member.Name == field {
			return member.Value
		}
	}
	return value.Value{}
}

// HasValue reports whether field is non-empty.
func (r *Row) HasValue(field string) bool { return r.GetValue(field).IsPresent() }

// RequireFields records an error for each of fields that is empty.
func (r *Row) RequireFields(fields ...string) {
	for _, field := range fields {
		if !r.HasValue(field) {
			r.AddErrorf("%s is empty; a value is required", field)
		}
	}
}

// GetText returns field as text of at most maxCellTextBytes.
func (r *Row) GetText(field string) string {
	cellValue := r.GetValue(field)
	if len(cellValue.Text) > maxCellTextBytes || cellValue.Type == value.TypeJSON {
		r.AddErrorf("%s is not text of at most %d bytes", field, maxCellTextBytes)
		return ""
	}
	return cellValue.String()
}

// ParseInteger parses an integer in [minValue, maxValue]. It returns defaultValue if field is empty.
func (r *Row) ParseInteger(field string, minValue, maxValue, defaultValue int64) int64 {
	if !r.HasValue(field) {
		return defaultValue
	}
	n, err := r.locale.ParseInteger(r.GetValue(field))
	if r.checkFieldError(field, err) && (n < minValue || n > maxValue) {
		r.AddErrorf("%s is %d; expected an integer from %d to %d", field, n, minValue, maxValue)
	}
	return n
}

// ParseAmount parses a decimal in [0, maxValue].
func (r *Row) ParseAmount(field string, maxValue int64) (money.Amount, bool) {
	return r.parseBoundedDecimal(field, r.GetValue(field), maxValue)
}

// ParsePercent parses 20 or 20%. It rejects 0.2 without a percent sign, which could mean 20% or 0.2%.
func (r *Row) ParsePercent(field string) (money.Amount, bool) {
	cellValue := r.GetValue(field)
	numberText, hasPercentSign := strings.CutSuffix(cellValue.String(), "%")
	if hasPercentSign {
		cellValue = value.FromString(numberText)
	}
	amount, ok := r.parseBoundedDecimal(field, cellValue, 100)
	if !hasPercentSign && amount.IsPositive() && amount.Less(money.One) {
		r.AddErrorf(
			"%s is %s, which could be a fraction or a percentage: write %s%% or %[2]s%%",
			field,
			amount,
			amount.MulInt(100),
		)
	}
	return amount, ok
}

func (r *Row) parseBoundedDecimal(field string, cellValue value.Value, maxValue int64) (money.Amount, bool) {
	if !cellValue.IsPresent() {
		return money.Zero, false
	}
	amount, err := r.locale.ParseDecimal(cellValue)
	if r.checkFieldError(field, err) && (amount.IsNegative() || money.NewFromInt(maxValue).Less(amount)) {
		r.AddErrorf("%s is %s; expected a number from 0 to %d", field, amount, maxValue)
	}
	return amount, true
}

// GetKeyword returns field as a normalized enumeration value, such as past_due for "Past due".
func (r *Row) GetKeyword(field string) string {
	return strings.ReplaceAll(strings.ToLower(value.NormalizeKeyword(r.GetText(field))), " ", "_")
}

// ParseList splits field at commas and semicolons.
func (r *Row) ParseList(field string) (names []string) {
	for name := range strings.FieldsFuncSeq(r.GetText(field), func(character rune) bool {
		return character == ',' || character == ';'
	}) {
		names = append(names, strings.TrimSpace(name))
	}
	return names
}
