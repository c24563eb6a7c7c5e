package money

import (
	"fmt"
	"regexp"
	"strings"
)

// Currency is an uppercase ISO 4217 code. The zero value means USD.
type Currency string

// USD is the currency of providers' price lists.
const USD Currency = "USD"

// NormalizeCode returns the code in uppercase, or USD if it is empty.
func (c Currency) NormalizeCode() Currency {
	if c == "" {
		return USD
	}
	return Currency(strings.ToUpper(string(c)))
}

var currencyCodePattern = regexp.MustCompile(`^[A-Z]{3}$`)

// ParseCurrency parses a case-insensitive currency code. It accepts any three letters, since ISO 4217 changes over
// time.
func ParseCurrency(text string) (Currency, error) {
	code := strings.ToUpper(strings.TrimSpace(text))
	if !currencyCodePattern.MatchString(code) {
		return "", fmt.Errorf("%q is not a currency: give a code such as USD or EUR", text)
	}
	return Currency(code), nil
}
