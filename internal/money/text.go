package money

import (
	"errors"
	"math/big"
	"strconv"
	"strings"

	"github.com/quagmt/udecimal"
)

// Errors that Parse returns.
var (
	ErrSyntax = errors.New("not a decimal number")
	ErrRange  = errors.New("number is too large")
)

// maxParsedValue is low enough that 100,000 parsed amounts can be summed without overflow.
var maxParsedValue = udecimal.MustParse("1000000000000000")

// Parse parses a decimal in plain or scientific notation, such as "0.30" or "3e-06". It rounds to 18 decimal places.
func Parse(text string) (Amount, error) {
	decimal, err := udecimal.Parse(text)
	if err != nil {
		decimal, err = parseExtended(text)
		if err != nil {
			return Zero, err
		}
	}
	if decimal.Abs().GreaterThan(maxParsedValue) {
		return Zero, ErrRange
	}
	return newFromDecimal(decimal.RoundHAZ(Decimals)), nil
}

// parseExtended parses the forms that udecimal rejects: exponents and more than 19 decimal places.
func parseExtended(text string) (udecimal.Decimal, error) {
	approximation, err := strconv.ParseFloat(text, 64)
	switch {
	case len(text) > 100 || strings.Trim(text, "0123456789.eE+-") != "" || errors.Is(err, strconv.ErrSyntax):
		return udecimal.Zero, ErrSyntax
	case err != nil:
		return udecimal.Zero, ErrRange
	case approximation == 0: // OpenAI's exports write 0E-6176, which is slow to expand.
		return udecimal.Zero, nil
	}
	exactValue, ok := new(big.Rat).SetString(text)
	if !ok {
		return udecimal.Zero, ErrSyntax
	}
	decimal, err := udecimal.Parse(exactValue.FloatString(Decimals))
	if err != nil {
		return udecimal.Zero, ErrRange
	}
	return decimal, nil
}

// MustParse is like Parse but panics on error. Use it for constants.
func MustParse(text string) Amount {
	amount, err := Parse(text)
	if err != nil {
		panic("money: " + text + ": " + err.Error())
	}
	return amount
}

// String returns the unrounded value without trailing zeros.
func (a Amount) String() string { return a.toDecimal().String() }

// FormatFixed rounds to decimalPlaces and pads with trailing zeros.
func (a Amount) FormatFixed(decimalPlaces uint8) string {
	return a.toDecimal().RoundHAZ(decimalPlaces).StringFixed(decimalPlaces)
}

// MarshalText encodes an Amount as a JSON string, so that parsers do not round it.
func (a Amount) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Amount) UnmarshalText(text []byte) (err error) {
	*a, err = Parse(string(text))
	return err
}

// UnmarshalJSON accepts a string or a number, and parses it without a float conversion.
func (a *Amount) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	return a.UnmarshalText([]byte(strings.Trim(string(text), `"`)))
}
