// Package money implements exact decimal amounts.
package money

import (
	"cmp"
	"encoding/binary"
	"math/big"
	"math/bits"

	"github.com/quagmt/udecimal"
)

// Decimals is the precision of an Amount in decimal places. One token can cost $0.0000000103125, so a lower precision
// would round real prices.
const Decimals = 18

const unitsPerOne = 1_000_000_000_000_000_000

// Amount is a signed 128-bit count of 10^-18, with the same representation as DECIMAL(38,18) in Parquet and DuckDB. It
// is also used for other exact decimals, such as ratios and metered quantities. The zero value is 0, and == compares
// values.
//
// The maximum is 1.7 × 10^20. No operation wraps around: see CatchOverflow.
type Amount struct {
	hi int64
	lo uint64
}

// Zero and One are the amounts 0 and 1.
var Zero, One = Amount{}, Amount{lo: unitsPerOne}

// NewFromInt returns n as an Amount.
func NewFromInt(n int64) Amount {
	hi, lo := bits.Mul64(unitsPerOne, uint64(n))
	return Amount{hi: int64(hi) + unitsPerOne*(n>>63), lo: lo}
}

// NewFromBytes decodes the big-endian representation that Parquet stores.
func NewFromBytes(encoded [16]byte) Amount {
	return Amount{hi: int64(binary.BigEndian.Uint64(encoded[:])), lo: binary.BigEndian.Uint64(encoded[8:])}
}

// ToBytes is the inverse of NewFromBytes.
func (a Amount) ToBytes() (encoded [16]byte) {
	binary.BigEndian.PutUint64(encoded[:], uint64(a.hi))
	binary.BigEndian.PutUint64(encoded[8:], a.lo)
	return encoded
}

// NewFromWords returns the amount whose 128-bit count of 10^-18 has the given high and low words.
func NewFromWords(high int64, low uint64) Amount { return Amount{hi: high, lo: low} }

// ToWords is the inverse of NewFromWords.
func (a Amount) ToWords() (high int64, low uint64) { return a.hi, a.lo }

// Add returns a + b.
func (a Amount) Add(b Amount) Amount {
	lo, carry := bits.Add64(a.lo, b.lo, 0)
	hi := a.hi + b.hi + int64(carry)
	if (a.hi^hi)&(b.hi^hi) < 0 { // The sign of the sum differs from that of both operands.
		panic(ErrRange)
	}
	return Amount{hi: hi, lo: lo}
}

// Sub returns a - b.
func (a Amount) Sub(b Amount) Amount {
	lo, borrow := bits.Sub64(a.lo, b.lo, 0)
	hi := a.hi - b.hi - int64(borrow)
	if (a.hi^b.hi)&(a.hi^hi) < 0 { // The operands' signs differ, and the difference does not have a's.
		panic(ErrRange)
	}
	return Amount{hi: hi, lo: lo}
}

// Neg returns -a.
func (a Amount) Neg() Amount { return Zero.Sub(a) }

// Abs returns the absolute value of a.
func (a Amount) Abs() Amount {
	if a.hi < 0 {
		return a.Neg()
	}
	return a
}

// MulInt returns a × n, exactly.
func (a Amount) MulInt(n int64) Amount {
	carry, lo := bits.Mul64(a.lo, uint64(n))
	if a.hi == 0 && n >= 0 { // A rate times a count, whose product is below 2^127.
		return Amount{hi: int64(carry), lo: lo}
	}
	// The unsigned product has the three words top, hi and lo. Each negative operand adds the other to it once.
	top, hi := bits.Mul64(uint64(a.hi), uint64(n))
	hi, carry = bits.Add64(hi, carry, 0)
	top += carry
	if a.hi < 0 {
		top -= uint64(n)
	}
	if n < 0 {
		var borrow uint64
		hi, borrow = bits.Sub64(hi, a.lo, 0)
		top -= uint64(a.hi) + borrow
	}
	if int64(top) != int64(hi)>>63 {
		panic(ErrRange)
	}
	return Amount{hi: int64(hi), lo: lo}
}

// MulRatio returns a × numerator ÷ denominator, truncated toward zero at 18 decimals. numerator must be non-negative
// and denominator must be positive.
func (a Amount) MulRatio(numerator, denominator int64) Amount {
	if numerator == denominator {
		return a
	}
	if numerator == 0 || a.IsZero() {
		return Zero
	}
	if a.hi < 0 {
		return a.Neg().MulRatio(numerator, denominator).Neg()
	}
	carry, low := bits.Mul64(a.lo, uint64(numerator))
	top, mid := bits.Mul64(uint64(a.hi), uint64(numerator))
	mid, carry = bits.Add64(mid, carry, 0)
	top += carry
	if top<<1|mid>>63 >= uint64(denominator) {
		panic(ErrRange)
	}
	hi, remainder := bits.Div64(top, mid, uint64(denominator))
	lo, _ := bits.Div64(remainder, low, uint64(denominator))
	return Amount{hi: int64(hi), lo: lo}
}

// Mul returns a × b, truncated toward zero at 18 decimals.
func (a Amount) Mul(b Amount) Amount {
	if b.hi == 0 && int64(b.lo) >= 0 { // Fast path for 0 <= b < 9.2, which covers most factors.
		return a.MulRatio(int64(b.lo), unitsPerOne)
	}
	// Fast path for a price times a quantity, too small to overflow.
	if b.hi >= 0 && b.hi < 1<<20 && a.Abs().hi < 1<<38 {
		integerPart, fraction := bits.Div64(uint64(b.hi), b.lo, unitsPerOne)
		return a.MulInt(int64(integerPart)).Add(a.MulRatio(int64(fraction), unitsPerOne))
	}
	return newFromDecimal(a.toDecimal().Mul(b.toDecimal()))
}

// Div returns a ÷ b, truncated toward zero at 18 decimals. b must not be 0.
func (a Amount) Div(b Amount) Amount {
	return newFromDecimal(a.toDecimal().MustDiv(b.toDecimal()))
}

// MulDiv returns a × b ÷ c with a single truncation. c must not be 0.
func (a Amount) MulDiv(b, c Amount) Amount {
	if a == c {
		return b
	}
	if b == c || a.IsZero() {
		return a
	}
	product := new(big.Int).Mul(a.toBigInt(), b.toBigInt())
	var encoded [16]byte
	if product.Quo(product, c.toBigInt()).BitLen() > 127 {
		panic(ErrRange)
	}
	return NewFromBytes([16]byte(product.FillBytes(encoded[:]))).MulInt(int64(product.Sign()))
}

func (a Amount) toBigInt() *big.Int {
	encoded := a.Abs().ToBytes()
	n := new(big.Int).SetBytes(encoded[:])
	if a.IsNegative() {
		n.Neg(n)
	}
	return n
}

// Round rounds half away from zero to decimalPlaces.
func (a Amount) Round(decimalPlaces uint8) Amount {
	return newFromDecimal(a.toDecimal().RoundHAZ(decimalPlaces))
}

// Ceil returns the smallest integer greater than or equal to a.
func (a Amount) Ceil() Amount { return newFromDecimal(a.toDecimal().Ceil()) }

// ToInt64 returns the integer part of a, which must fit in an int64.
func (a Amount) ToInt64() int64 { return int64(a.MulRatio(1, unitsPerOne).lo) }

// Cmp returns -1 if a < b, 0 if a == b and 1 if a > b.
func (a Amount) Cmp(b Amount) int {
	if a.hi != b.hi {
		return cmp.Compare(a.hi, b.hi)
	}
	return cmp.Compare(a.lo, b.lo)
}

// Less reports whether a < b.
func (a Amount) Less(b Amount) bool { return a.hi < b.hi || a.hi == b.hi && a.lo < b.lo }

// IsZero reports whether a == 0.
func (a Amount) IsZero() bool { return a == Amount{} }

// IsNegative reports whether a < 0.
func (a Amount) IsNegative() bool { return a.hi < 0 }

// IsPositive reports whether a > 0.
func (a Amount) IsPositive() bool { return a.hi >= 0 && !a.IsZero() }

// Min returns the lesser of a and b.
func Min(a, b Amount) Amount {
	if b.Less(a) {
		return b
	}
	return a
}

// Max returns the greater of a and b.
func Max(a, b Amount) Amount {
	if a.Less(b) {
		return b
	}
	return a
}

// ToFloat64 returns an approximation of a for charts and ratios. Do not use it for monetary arithmetic.
func (a Amount) ToFloat64() float64 {
	if a.hi < 0 {
		return -a.Neg().ToFloat64()
	}
	return (float64(a.hi)*(1<<64) + float64(a.lo)) / unitsPerOne
}

func (a Amount) toDecimal() udecimal.Decimal {
	magnitude := a.Abs()
	// Fails only above 19 decimals.
	decimal, _ := udecimal.NewFromHiLo(a.hi < 0, uint64(magnitude.hi), magnitude.lo, Decimals)
	return decimal
}

func newFromDecimal(decimal udecimal.Decimal) Amount {
	isNegative, hi, lo, decimalPlaces, ok := decimal.Trunc(Decimals).ToHiLo()
	if !ok || int64(hi) < 0 {
		panic(ErrRange)
	}
	amount := Amount{hi: int64(hi), lo: lo}
	for ; decimalPlaces < Decimals; decimalPlaces++ {
		amount = amount.MulInt(10)
	}
	if isNegative {
		return amount.Neg()
	}
	return amount
}
