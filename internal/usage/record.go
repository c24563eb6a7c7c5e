// Package usage defines the request record that every input format produces and the store persists.
package usage

import (
	"strings"

	"tokenmargin/internal/money"
)

// Record is one request, one part of a request, or an aggregate of requests. Call Reset before populating it.
type Record struct {
	presentFields FieldSet
	ints          [firstDecimalField]int64
	decimals      [firstTextField - firstDecimalField]money.Amount
	texts         [FieldCount - firstTextField]string
}

// Reset clears all fields and sets Requests to 1.
func (r *Record) Reset() {
	r.presentFields = 0
	r.ints = [firstDecimalField]int64{}
	r.SetInt(Requests, 1)
}

// GetFields returns the fields present in r. A quantity of 0 is absent.
func (r *Record) GetFields() FieldSet { return r.presentFields }

// HasField reports whether r has a value for a field.
func (r *Record) HasField(field Field) bool { return r.presentFields.HasField(field) }

// ClearField removes a field's value.
func (r *Record) ClearField(field Field) {
	r.presentFields &^= 1 << field
	if field < firstDecimalField {
		r.ints[field] = 0
	}
}

// GetInt returns an integer, boolean or time field, or 0 if it is absent.
func (r *Record) GetInt(field Field) int64 { return r.ints[field] }

// SetInt sets an integer, boolean or time field.
func (r *Record) SetInt(field Field, value int64) {
	r.ints[field] = value
	r.setPresence(field, value != 0 || field >= QuantityCount)
}

// GetDecimal returns a decimal field, or 0 if it is absent.
func (r *Record) GetDecimal(field Field) money.Amount {
	if !r.HasField(field) {
		return money.Zero
	}
	return r.decimals[field-firstDecimalField]
}

// SetDecimal sets a decimal field.
func (r *Record) SetDecimal(field Field, amount money.Amount) {
	r.decimals[field-firstDecimalField] = amount
	r.setPresence(field, true)
}

// GetText returns a text field, or "" if it is absent.
func (r *Record) GetText(field Field) string {
	if !r.HasField(field) {
		return ""
	}
	return r.texts[field-firstTextField]
}

// SetText sets a text field. It retains text without copying it.
func (r *Record) SetText(field Field, text string) {
	r.texts[field-firstTextField] = text
	r.setPresence(field, text != "")
}

func (r *Record) setPresence(field Field, isPresent bool) {
	if isPresent {
		r.presentFields |= 1 << field
	} else {
		r.presentFields &^= 1 << field
	}
}

// CopyFields copies fields from source to r, and clears those that source lacks.
func (r *Record) CopyFields(source *Record, fields FieldSet) {
	for field := range fields.IterateFields() {
		switch {
		case !source.HasField(field):
			r.ClearField(field)
		case field >= firstTextField:
			r.SetText(field, source.GetText(field))
		case field >= firstDecimalField:
			r.SetDecimal(field, source.GetDecimal(field))
		default:
			r.SetInt(field, source.GetInt(field))
		}
	}
}

// hasEqualFields compares fields, treating an absent value as 0 or "".
func (r *Record) hasEqualFields(other *Record, fields FieldSet) bool {
	for field := range fields.IterateFields() {
		var isEqual bool
		switch {
		case field >= firstTextField:
			isEqual = r.GetText(field) == other.GetText(field)
		case field >= firstDecimalField:
			isEqual = r.GetDecimal(field) == other.GetDecimal(field)
		default:
			isEqual = r.GetInt(field) == other.GetInt(field)
		}
		if !isEqual {
			return false
		}
	}
	return true
}

// GetCounts returns a pointer to r's quantities. Modify them only through SetInt.
func (r *Record) GetCounts() *Counts { return (*Counts)(r.ints[:QuantityCount]) }

// GetPromptSize returns the prompt size that selects r's rate band.
func (r *Record) GetPromptSize() int64 {
	if r.HasField(SumPromptTokens) {
		return r.GetInt(SumPromptTokens)
	}
	return r.GetCounts().GetPromptTokens()
}

// Clone returns a copy that shares no memory with r, whose text may point into
// a reader's buffer.
func (r *Record) Clone() Record {
	clone := Record{presentFields: r.presentFields, ints: r.ints}
	for field := range (r.presentFields >> firstDecimalField << firstDecimalField).IterateFields() {
		if field >= firstTextField {
			clone.SetText(field, strings.Clone(r.GetText(field)))
		} else {
			clone.SetDecimal(field, r.GetDecimal(field))
		}
	}
	return clone
}

// Sink receives validated records from one goroutine. The record and its text are valid only during the call.
type Sink interface {
	AddRecord(*Record) error
}

// Counts holds quantities, indexed by Field.
type Counts [QuantityCount]int64

// AddCounts adds other to c.
func (c *Counts) AddCounts(other *Counts) {
	for f := range c {
		c[f] += other[f]
	}
}

// GetPromptTokens returns the sum of uncached, cache read and cache write tokens.
func (c *Counts) GetPromptTokens() int64 {
	return c[UncachedInputTokens] + c[CacheReadTokens] + c[CacheWriteTokens] + c[CacheWriteLongTokens]
}

// GetTotalTokens returns the sum of the five token counts.
func (c *Counts) GetTotalTokens() int64 { return c.GetPromptTokens() + c[OutputTokens] }
