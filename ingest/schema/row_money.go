package schema

import (
	"regexp"
	"slices"
	"strings"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/money"
)

// currenciesBySymbol maps the symbols that spreadsheet currency formats add to the currencies that use them, most
// common first.
var currenciesBySymbol = map[string][]money.Currency{
	"€": {"EUR"},
	"£": {"GBP"},
	"₹": {"INR"},
	"₩": {"KRW"},
	"¥": {"JPY", "CNY"},
}

// DetectCurrencyFromSymbol returns the currency of an unambiguous symbol in field, or "".
func (r *Row) DetectCurrencyFromSymbol(field string) money.Currency {
	for symbol, currencies := range currenciesBySymbol {
		if len(currencies) == 1 && strings.Contains(r.GetValue(field).Text, symbol) {
			return currencies[0]
		}
	}
	return ""
}

// accountingZeroPattern matches 0 in a spreadsheet's accounting format, such as "$ -".
var accountingZeroPattern = regexp.MustCompile(`^[\s\p{Zs}]*(\p{Sc}[\s\p{Zs}]*-|-[\s\p{Zs}]*\p{Sc})[\s\p{Zs}]*$`)

// ParseCurrencyAmount is like parseSignedAmount, but accepts the symbol or ISO code of currency in the value.
func (r *Row) ParseCurrencyAmount(field string, currency money.Currency) (money.Amount, bool) {
	cellValue := r.GetValue(field)
	if cellValue.Type == value.TypeText && accountingZeroPattern.MatchString(cellValue.Text) {
		return money.Zero, true
	} else if cellValue.Type != value.TypeText || !strings.ContainsFunc(cellValue.Text, func(character rune) bool { return character > '9' }) {
		return r.ParseSignedAmount(field)
	}
	text := strings.ReplaceAll(cellValue.String(), string(currency), "")
	for symbol, currencies := range currenciesBySymbol {
		if slices.Contains(currencies, currency) {
			text = strings.ReplaceAll(text, symbol, "")
		} else if strings.Contains(text, symbol) {
			r.AddErrorf("%s has the currency symbol %s, which does not match the currency column", field, symbol)
			return money.Zero, true
		}
	}
	originalValues := r.values
	defer func() { r.values = originalValues }()
	r.values = []value.Member{{Name: field, Value: value.FromString(strings.TrimSpace(text))}}
	return r.ParseSignedAmount(field)
}

// ParseCurrency parses field as a currency code. It returns "" if the field is empty.
func (r *Row) ParseCurrency(field string) money.Currency {
	if !r.HasValue(field) {
		return ""
	}
	currencyCode, err := money.ParseCurrency(value.NormalizeKeyword(r.GetText(field)))
	r.checkFieldError(field, err)
	return currencyCode
}

// ParseSignedAmount parses a monetary amount that may be negative, and reports whether field has a value.
func (r *Row) ParseSignedAmount(field string) (money.Amount, bool) {
	if !r.HasValue(field) {
		return money.Zero, false
	}
	amount, err := r.locale.ParseDecimal(r.GetValue(field))
	if r.checkFieldError(field, err) && money.NewFromInt(maxCellAmount).Less(amount.Abs()) {
		r.AddErrorf("%s is %s; expected an absolute value of at most %d", field, amount, maxCellAmount)
		return money.Zero, true
	}
	return amount, true
}

// ParseAmountOrZero is like parseCurrencyAmount, but returns only the amount, which is 0 if field is empty.
func (r *Row) ParseAmountOrZero(currency money.Currency, field string) money.Amount {
	amount, _ := r.ParseCurrencyAmount(field, currency)
	return amount
}
