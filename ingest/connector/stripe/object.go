package stripe

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

const (
	maxTextBytes = 1024
	// maxMinorUnits far exceeds Stripe's maximum charge.
	maxMinorUnits = 100_000_000_000_000
	// maxTotalMinorUnits limits one sum, so that several sums can be combined in an int64.
	maxTotalMinorUnits = 1_000_000_000_000_000_000
	maxUnixSeconds     = 253_370_764_800 // The year 9999.
)

// apiObject parses the fields of a Stripe object and reports errors to its Reader.
type apiObject struct {
	value.Object
	reader *Reader
	// currency is the currency of the object's amounts.
	currency money.Currency
}

func (o apiObject) addErrorf(format string, args ...any) {
	o.reader.Errors.AddErrorf(
		"line %d: %.40s %.60s: %s",
		o.reader.line,
		o.GetValue("object").String(),
		o.GetValue("id").String(),
		fmt.Sprintf(format, args...),
	)
}

func (o apiObject) getChild(paths ...string) apiObject {
	return apiObject{Object: o.GetObject(paths...), reader: o.reader, currency: o.currency}
}

func (o apiObject) iterateChildren(paths ...string) func(func(apiObject) bool) {
	return func(yield func(apiObject) bool) {
		for item := range o.IterateObjects(paths...) {
			if o.reader.Errors.IsFull() || !yield(apiObject{Object: item, reader: o.reader, currency: o.currency}) {
				return
			}
		}
	}
}

// getText returns the text at the first of paths that has a value. For an expanded object it returns the ID.
func (o apiObject) getText(paths ...string) string {
	fieldValue := o.GetValue(paths...)
	if fieldValue.Type == value.TypeJSON {
		fieldValue = o.OpenObject(fieldValue).GetValue("id")
	}
	if len(fieldValue.Text) > maxTextBytes {
		o.addErrorf("%s is longer than the limit of %d bytes", paths[0], maxTextBytes)
		return ""
	}
	return strings.Clone(fieldValue.String())
}

func (o apiObject) requireField(paths ...string) {
	if !o.HasValue(paths...) {
		o.addErrorf("%s is missing: export the complete object", paths[0])
	}
}

func (o apiObject) getRequiredText(paths ...string) string {
	text := o.getText(paths...)
	if text == "" {
		o.addErrorf("%s is missing: export the complete object", paths[0])
	}
	return text
}

func (o apiObject) parseInteger(paths ...string) int64 {
	fieldValue := o.GetValue(paths...)
	if fieldValue.Type == value.TypeAbsent {
		return 0
	}
	n, err := new(value.Locale).ParseInteger(fieldValue)
	if err != nil || n > maxMinorUnits || n < -maxMinorUnits {
		o.addErrorf("%s is not a whole number of at most 14 digits, as Stripe gives it", paths[0])
		return 0
	}
	return n
}

// parseTimestamp returns the first non-zero Unix timestamp at paths. Stripe's client libraries serialize a missing
// timestamp as 0.
func (o apiObject) parseTimestamp(paths ...string) calendar.Timestamp {
	for _, path := range paths {
		switch seconds := o.parseInteger(path); {
		case seconds < 0 || seconds > maxUnixSeconds:
			o.addErrorf("%s is not a timestamp in Unix seconds", path)
		case seconds > 0:
			return calendar.NewTimestamp(time.Unix(seconds, 0))
		}
	}
	return calendar.Timestamp{}
}

// withCurrency returns a copy of o with currency parsed from its currency field.
func (o apiObject) withCurrency() apiObject {
	if code := o.getRequiredText("currency"); code != "" {
		var err error
		o.currency, err = money.ParseCurrency(code)
		if err != nil {
			o.addErrorf("%v", err)
		}
	}
	return o
}

// ISK and UGX also have no decimals, but Stripe represents them with two.
var (
	zeroDecimalCurrencies = []money.Currency{
		"BIF",
		"CLP",
		"DJF",
		"GNF",
		"JPY",
		"KMF",
		"KRW",
		"MGA",
		"PYG",
		"RWF",
		"VND",
		"VUV",
		"XAF",
		"XOF",
		"XPF",
	}
	threeDecimalCurrencies = []money.Currency{"BHD", "JOD", "KWD", "OMR", "TND"}
)

// convertToMajorUnits converts Stripe's minor units to major units of o.currency.
func (o apiObject) convertToMajorUnits(minorUnits money.Amount) money.Amount {
	switch {
	case slices.Contains(zeroDecimalCurrencies, o.currency):
		return minorUnits
	case slices.Contains(threeDecimalCurrencies, o.currency):
		return minorUnits.MulRatio(1, 1000)
	}
	return minorUnits.MulRatio(1, 100)
}

func (o apiObject) convertToAmount(minorUnits int64) money.Amount {
	return o.convertToMajorUnits(money.NewFromInt(minorUnits))
}

func (o apiObject) parseAmount(paths ...string) money.Amount {
	return o.convertToAmount(o.parseInteger(paths...))
}

// parseDecimal parses the non-negative decimal at the first of paths that has a value, or returns 0.
func (o apiObject) parseDecimal(paths ...string) money.Amount {
	if !o.HasValue(paths...) {
		return money.Zero
	}
	amount, err := money.Parse(o.GetValue(paths...).String())
	if err != nil || amount.IsNegative() || money.NewFromInt(maxMinorUnits).Less(amount) {
		o.addErrorf("%s is not a number from 0 to %d", paths[0], maxMinorUnits)
		return money.Zero
	}
	return amount
}

// addMinorUnits returns total + amount. If the sum exceeds maxTotalMinorUnits, it reports an error and returns 0.
func (o apiObject) addMinorUnits(total, amount int64) int64 {
	sum := total + amount
	if sum > maxTotalMinorUnits || sum < -maxTotalMinorUnits {
		o.addErrorf("the sum of its amounts overflows the limit of %d minor units", maxTotalMinorUnits)
		return 0
	}
	return sum
}

// sumAmounts returns the sum of the amount fields in the list at paths.
func (o apiObject) sumAmounts(paths ...string) (minorUnits int64) {
	for item := range o.iterateChildren(paths...) {
		minorUnits = o.addMinorUnits(minorUnits, item.parseInteger("amount"))
	}
	return minorUnits
}
