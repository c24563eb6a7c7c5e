package usage

import (
	"encoding/binary"
	"unsafe"

	"github.com/zeebo/xxh3"

	"tokenmargin/internal/money"
)

// AppendEncoded appends r to buffer as a bit set of its fields, followed by their values in order.
func (r *Record) AppendEncoded(buffer []byte) []byte {
	buffer, _ = r.appendValues(binary.LittleEndian.AppendUint64(buffer, uint64(r.presentFields)), r.presentFields)
	return buffer
}

// fieldNameHashes identify fields in a fingerprint, so that fingerprints are stable when fields are added.
var fieldNameHashes = func() (hashes [FieldCount]uint64) {
	for f, name := range fieldNames {
		hashes[f] = xxh3.HashString(name)
	}
	return hashes
}()

func (r *Record) appendValues(buffer []byte, fields FieldSet) (_ []byte, namesHash uint64) {
	for field := range fields.IterateFields() {
		switch namesHash ^= fieldNameHashes[field]; {
		case field >= firstTextField:
			text := r.texts[field-firstTextField]
			buffer = append(binary.AppendUvarint(buffer, uint64(len(text))), text...)
		case field >= firstDecimalField:
			decimalBytes := r.decimals[field-firstDecimalField].ToBytes()
			buffer = append(buffer, decimalBytes[:]...)
		default:
			buffer = binary.AppendUvarint(buffer, uint64(r.ints[field]))
		}
	}
	return buffer, namesHash
}

// FieldLayout maps each bit of an encoded record to its field. It is stored with the records, so that a later version
// can renumber its fields.
type FieldLayout []Field

// CurrentLayout is the layout that AppendEncoded writes.
var CurrentLayout = func() (fieldLayout FieldLayout) {
	for field := range AllFields.IterateFields() {
		fieldLayout = append(fieldLayout, field)
	}
	return fieldLayout
}()

// DecodeRecord decodes the first record in buffer and returns the remaining bytes. The record's text aliases buffer,
// which must not be modified afterwards.
func (l FieldLayout) DecodeRecord(buffer []byte, record *Record) []byte {
	record.Reset()
	record.ClearField(Requests)
	presentFields := FieldSet(binary.LittleEndian.Uint64(buffer))
	buffer = buffer[8:]
	for bit := range presentFields.IterateFields() {
		field := l[bit]
		if field.GetKind() == KindDecimal {
			record.SetDecimal(field, money.NewFromBytes([16]byte(buffer)))
			buffer = buffer[16:]
			continue
		}
		n, size := binary.Uvarint(buffer)
		buffer = buffer[size:]
		if field.GetKind() == KindText {
			record.SetText(field, unsafe.String(&buffer[0], n))
			buffer = buffer[n:]
		} else {
			record.SetInt(field, int64(n))
		}
	}
	return buffer
}
