// Package params parses the assumptions that a report takes as parameters. One list of fields defines the command's
// flags, the API's parameters and the page's form.
package params

import (
	"cmp"
	"net/url"
	"regexp"
	"strings"

	"tokenmargin/internal/configfile"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// Field describes one parameter. Name is also its JSON name in the target struct.
type Field struct {
	Name, Label string
	// Default is the default value in user input format.
	Default string
	// Help is a one-sentence description.
	Help string
	// IsText is true for a non-numeric field.
	IsText bool
}

// GetValue returns the field's value in query, or Default if it is empty.
func (f Field) GetValue(query url.Values) string {
	return cmp.Or(strings.TrimSpace(query.Get(f.Name)), f.Default)
}

// DecodeQuery decodes fields from query into target and validates it. The error lists all invalid fields.
func DecodeQuery(query url.Values, fields []Field, target configfile.Validator) error {
	form := url.Values{}
	for _, field := range fields {
		text := field.GetValue(query)
		if !field.IsText {
			text = normalizeNumber(text)
		}
		form.Set("q."+field.Name, text)
	}
	if err := configfile.DecodeForm(form, "q", target); err != nil {
		return err
	}
	return target.Validate()
}

var thousandsPattern = regexp.MustCompile(`^[1-9]\d{0,2},\d{3}$`)

// normalizeNumber resolves formats that are ambiguous in a configuration file: "20%" becomes 0.2, and "1,000" becomes
// 1000, as the form displays it. The decoder parses all other formats.
func normalizeNumber(text string) string {
	if thousandsPattern.MatchString(text) {
		return strings.Replace(text, ",", "", 1)
	}
	if numberText, isPercent := strings.CutSuffix(text, "%"); isPercent {
		if amount, err := money.Parse(strings.Replace(strings.TrimSpace(numberText), ",", ".", 1)); err == nil {
			return amount.MulRatio(1, 100).String()
		}
	}
	return text
}

// RangeValidator collects parameter validation errors.
type RangeValidator struct{ usererror.List }

// CheckRange records an error if value is outside [minValue, maxValue]. expectedDescription describes a valid value in
// the message.
func (v *RangeValidator) CheckRange(name string, value money.Amount, minValue, maxValue, expectedDescription string) {
	if value.Less(money.MustParse(minValue)) || money.MustParse(maxValue).Less(value) {
		v.AddErrorf(
			"%s is %s; give %s, from %s to %s",
			name,
			value,
			expectedDescription,
			money.GroupThousands(minValue),
			money.GroupThousands(maxValue),
		)
	}
}
