package money

import (
	"errors"
	"math/big"
	"math/rand/v2"
	"testing"
)

// evaluate returns the result of operation, or ErrRange.
func evaluate(operation func() Amount) (result Amount, err error) {
	err = CatchOverflow(func() error {
		result = operation()
		return nil
	})
	return result, err
}

func TestOverflowIsAnError(t *testing.T) {
	largeAmount := NewFromInt(1e18).MulInt(100)
	if actual := largeAmount.MulRatio(17, 10).String(); actual != "170000000000000000000" {
		t.Errorf("1.7 × 10²⁰ = %s", actual)
	}
	for name, operation := range map[string]func() Amount{
		"MulRatio":                func() Amount { return largeAmount.MulRatio(2, 1) },
		"MulRatio by large ratio": func() Amount { return largeAmount.Neg().MulRatio(1e18, 3) },
		"Mul":                     func() Amount { return largeAmount.Mul(NewFromInt(2)) },
		"Mul by large amount":     func() Amount { return largeAmount.Mul(largeAmount) },
		"Div":                     func() Amount { return largeAmount.Div(MustParse("0.5")) },
		"MulDiv":                  func() Amount { return largeAmount.MulDiv(NewFromInt(4), NewFromInt(2)) },
	} {
		if result, err := evaluate(operation); !errors.Is(err, ErrRange) {
			t.Errorf("%s = %s, %v; expected ErrRange", name, result, err)
		}
	}
}

func TestCheckedArithmeticMatchesBigIntegers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	generateAmount := func() Amount {
		return Amount{hi: int64(random.Uint64()) >> (random.IntN(2) * random.IntN(65)), lo: random.Uint64()}
	}
	overflowCount := 0
	assertResult := func(name string, expected *big.Int, operation func() Amount) {
		actual, err := evaluate(operation)
		isOutOfRange := expected.BitLen() > 127
		if isOutOfRange {
			overflowCount++
		}
		if isOutOfRange != (err != nil) || err == nil && actual.toBigInt().Cmp(expected) != 0 {
			t.Fatalf("%s = %s, %v; expected %s × 10^-18", name, actual, err, expected)
		}
	}
	for range 20_000 {
		a := generateAmount()
		b := generateAmount()
		factor := int64(random.Uint64()) >> random.IntN(64)
		assertResult("Add", new(big.Int).Add(a.toBigInt(), b.toBigInt()), func() Amount { return a.Add(b) })
		assertResult("Sub", new(big.Int).Sub(a.toBigInt(), b.toBigInt()), func() Amount { return a.Sub(b) })
		assertResult(
			"MulInt",
			new(big.Int).Mul(a.toBigInt(), big.NewInt(factor)),
			func() Amount { return a.MulInt(factor) },
		)
	}
	if overflowCount < 1000 {
		t.Errorf("only %d operations overflowed; expected at least 1000", overflowCount)
	}
}
