package money

import (
	"math"
	"strings"
	"sync"

	"golang.org/x/text/currency"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// currencyFormat is the English display format of a currency.
type currencyFormat struct {
	prefix   string
	decimals uint8
}

var formatCache sync.Map

func (c Currency) getFormat() currencyFormat {
	if cachedFormat, ok := formatCache.Load(c); ok {
		format, _ := cachedFormat.(currencyFormat)
		return format
	}
	code := string(c.NormalizeCode())
	format := currencyFormat{prefix: code, decimals: 2}
	if currencyUnit, err := currency.ParseISO(code); err == nil {
		decimals, _ := currency.Standard.Rounding(currencyUnit)
		format = currencyFormat{
			prefix:   message.NewPrinter(language.English).Sprint(currency.Symbol(currencyUnit)),
			decimals: uint8(decimals),
		}
	}
	if lastByte := format.prefix[len(format.prefix)-1]; lastByte >= 'A' && lastByte <= 'Z' {
		format.prefix += "\u00a0"
	}
	formatCache.Store(c, format)
	return format
}

// GetPrefix returns the text that precedes an amount: an unambiguous symbol such as € or CA$, or else the code and a
// no-break space.
func (c Currency) GetPrefix() string { return c.getFormat().prefix }

// GetSymbol returns the prefix without trailing space, for labels.
func (c Currency) GetSymbol() string { return strings.TrimSpace(c.GetPrefix()) }

// GetDecimals returns the number of decimal places displayed for the currency.
func (c Currency) GetDecimals() uint8 { return c.getFormat().decimals }

// FormatAmount rounds to the currency's minor unit for display, or to two significant digits for amounts below 10
// minor units.
func (c Currency) FormatAmount(amount Amount) string {
	decimalPlaces := c.GetDecimals()
	switch magnitude, minorUnitsPerMajor := amount.Abs(), int64(math.Pow10(int(decimalPlaces))); {
	case amount.IsZero():
	case magnitude.Less(One.MulRatio(1, minorUnitsPerMajor)):
		decimalPlaces = uint8(min(1-math.Floor(math.Log10(magnitude.ToFloat64())), 12))
	case magnitude.Less(One.MulRatio(10, minorUnitsPerMajor)) && magnitude.Round(decimalPlaces+1) != magnitude.Round(decimalPlaces):
		decimalPlaces++
	}
	return c.formatWithDecimals(amount, decimalPlaces)
}

// FormatRounded is like FormatAmount but omits decimals for magnitudes of 1,000 or more. It is used in headlines and
// sentences.
func (c Currency) FormatRounded(amount Amount) string {
	if amount.Abs().Less(NewFromInt(1000)) {
		return c.FormatAmount(amount)
	}
	return c.formatWithDecimals(amount, 0)
}

// FormatExact formats all significant digits, with at least the currency's decimal places.
func (c Currency) FormatExact(amount Amount) string {
	_, decimals, _ := strings.Cut(amount.String(), ".")
	return c.formatWithDecimals(amount, max(c.GetDecimals(), uint8(len(decimals))))
}

// FormatSigned is like FormatRounded but prefixes a positive delta with "+".
func (c Currency) FormatSigned(delta Amount) string {
	if delta.IsPositive() {
		return "+" + c.FormatRounded(delta)
	}
	return c.FormatRounded(delta)
}

func (c Currency) formatWithDecimals(amount Amount, decimalPlaces uint8) string {
	text := c.GetPrefix() + GroupThousands(amount.Abs().FormatFixed(decimalPlaces))
	if amount.Round(decimalPlaces).IsNegative() {
		return "−" + text
	}
	return text
}

// GroupThousands inserts thousands separators into an unsigned decimal string.
func GroupThousands(number string) string {
	integerPart, fraction, hasFraction := strings.Cut(number, ".")
	for i := len(integerPart) - 3; i > 0; i -= 3 {
		integerPart = integerPart[:i] + "," + integerPart[i:]
	}
	if hasFraction {
		return integerPart + "." + fraction
	}
	return integerPart
}
