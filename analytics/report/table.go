package report

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"

	"tokenmargin/internal/money"
)

// Kind determines how a column's values are formatted.
type Kind uint8

// Column kinds, derived from the field's Go type.
const (
	KindText Kind = iota
	KindCount
	KindMoney
	KindShare
	KindNumber
	KindBool
	// KindQuantity is an exact non-monetary decimal. KindRate is a monetary amount displayed without rounding. Both
	// are selected by the field's kind tag.
	KindQuantity
	KindRate
)

var kindByTag = map[string]Kind{"quantity": KindQuantity, "rate": KindRate}

func (k Kind) isExactDecimal() bool { return k == KindMoney || k == KindQuantity || k == KindRate }

// Column describes one field of a row or a summary.
type Column struct {
	// Key is the field's name in JSON, with dots for nested objects.
	Key        string
	Label      string
	Kind       Kind
	fieldIndex []int
	zeroText   string // Text displayed for an amount of 0. If empty, the number is displayed.
}

// Cell is one value of any kind.
type Cell struct {
	Kind    Kind
	IsKnown bool
	Text    string
	Count   int64
	Amount  money.Amount
	Float   float64
}

// listColumns returns the columns for the fields of structType. Each label comes from the field's label tag, or else
// from the glossary.
func listColumns(structType reflect.Type) (columns []Column) {
	for field := range structType.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		kind, isValue := getKind(field.Type)
		switch {
		case key == "-" || !field.IsExported() && !field.Anonymous:
		case isValue:
			label, hasLabelTag := field.Tag.Lookup("label")
			if !hasLabelTag {
				label = GetLabel(key)
			}
			if taggedKind, ok := kindByTag[field.Tag.Get("kind")]; ok {
				kind = taggedKind
			}
			columns = append(columns, Column{
				Key:        key,
				Label:      label,
				Kind:       kind,
				fieldIndex: field.Index,
				zeroText:   field.Tag.Get("zero"),
			})
		case field.Type.Kind() == reflect.Struct:
			for _, column := range listColumns(field.Type) {
				if !field.Anonymous {
					column.Key = key + "." + column.Key
					column.Label = GetLabel(key) + ": " + column.Label
				}
				column.fieldIndex = append(field.Index, column.fieldIndex...)
				columns = append(columns, column)
			}
		}
	}
	return columns
}

func getKind(fieldType reflect.Type) (Kind, bool) {
	switch fieldType {
	case reflect.TypeFor[money.Amount](), reflect.TypeFor[money.Optional](), reflect.TypeFor[money.Cost]():
		return KindMoney, true
	case reflect.TypeFor[Share]():
		return KindShare, true
	case reflect.TypeFor[Number]():
		return KindNumber, true
	case reflect.TypeFor[int](), reflect.TypeFor[int64](), reflect.TypeFor[OptionalCount]():
		return KindCount, true
	case reflect.TypeFor[bool]():
		return KindBool, true
	}
	return KindText, fieldType.Kind() == reflect.String || fieldType.Implements(reflect.TypeFor[fmt.Stringer]())
}

// GetCell returns the column's value in row, which must be an addressable struct.
func (c *Column) GetCell(row reflect.Value) Cell {
	cell := Cell{Kind: c.Kind, IsKnown: true}
	switch field := row.FieldByIndex(c.fieldIndex); c.Kind {
	case KindMoney, KindQuantity, KindRate:
		c.readAmount(field, &cell)
	case KindShare, KindNumber:
		cell.Float = field.Float()
		cell.IsKnown = !math.IsNaN(cell.Float) && !math.IsInf(cell.Float, 0)
	case KindCount:
		cell.Count = field.Int()
		cell.IsKnown = cell.Count >= 0 || field.Type() != reflect.TypeFor[OptionalCount]()
	case KindText, KindBool:
		if field.Kind() == reflect.String {
			cell.Text = field.String()
		} else {
			cell.Text = fmt.Sprint(field.Interface())
		}
		if cell.Text == "true" && c.Kind == KindBool {
			cell.Count = 1
		}
	}
	return cell
}

// readAmount sets cell from a field of any monetary type. An unknown Cost is 0 in machine-readable output, where the
// number of unpriced requests accompanies it, and UnknownPlaceholder for display.
func (c *Column) readAmount(field reflect.Value, cell *Cell) {
	zeroText := c.zeroText
	switch value := field.Addr().Interface().(type) {
	case *money.Amount:
		cell.Amount = *value
	case *money.Optional:
		cell.Amount = value.Amount
		cell.IsKnown = value.Known
	case *money.Cost:
		cell.Amount = value.Priced
		if !value.IsKnown() {
			zeroText = UnknownPlaceholder
		}
	}
	if cell.Amount.IsZero() {
		cell.Text = zeroText
	}
}

// FormatForDisplay returns the rounded value, with monetary amounts in currency.
func (c Cell) FormatForDisplay(currency money.Currency) string {
	switch {
	case !c.IsKnown:
		return UnknownPlaceholder
	case c.Kind.isExactDecimal() && c.Text != "":
		return c.Text
	case c.Kind == KindBool:
		return [...]string{"no", "yes"}[c.Count]
	case c.Kind == KindCount:
		return FormatCount(c.Count)
	case c.Kind == KindMoney:
		return currency.FormatAmount(c.Amount)
	case c.Kind == KindRate:
		return currency.FormatExact(c.Amount)
	case c.Kind == KindQuantity:
		return FormatQuantity(c.Amount)
	case c.Kind == KindShare:
		return FormatPercent(Share(c.Float))
	case c.Kind == KindNumber:
		return FormatRounded(Number(c.Float))
	}
	return c.Text
}

// FormatRaw returns the unrounded value for machine-readable output, or "" if it is unknown.
func (c Cell) FormatRaw() string {
	switch {
	case !c.IsKnown:
		return ""
	case c.Kind == KindCount:
		return strconv.FormatInt(c.Count, 10)
	case c.Kind.isExactDecimal():
		return c.Amount.String()
	case c.Kind == KindText || c.Kind == KindBool:
		return c.Text
	}
	return formatRawFloat(c.Float)
}

// IsNegative reports whether the value is known and less than 0.
func (c Cell) IsNegative() bool {
	return c.IsKnown && (c.Amount.IsNegative() || c.Count < 0 || c.Float < 0)
}
