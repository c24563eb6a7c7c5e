package money

import (
	"errors"
	"math/big"
	"math/rand/v2"
	"testing"
)

func TestParseAcceptsDecimalsAndRejectsInvalidInput(t *testing.T) {
	for input, expected := range map[string]string{
		"0.30": "0.3", "-22.12": "-22.12", "3e-06": "0.000003", "1.5E3": "1500", "0E-6176": "0", ".5": "0.5",
		"0.00022500000000000002": "0.000225", "0.0000000000000000015": "0.000000000000000002",
	} {
		if actual, err := Parse(input); err != nil || actual.String() != expected {
			t.Errorf("Parse(%q) = %v, %v; expected %s", input, actual, err, expected)
		}
	}
	for input, expected := range map[string]error{
		"": ErrSyntax, "NaN": ErrSyntax, "1/2": ErrSyntax, "0x10": ErrSyntax, "1,5": ErrSyntax,
		"1e16": ErrRange, "1e300": ErrRange, "1e999999": ErrRange,
	} {
		if _, err := Parse(input); !errors.Is(err, expected) {
			t.Errorf("Parse(%q) fails with %v; expected %v", input, err, expected)
		}
	}
}

func TestArithmeticMatchesBigInt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	generateAmount := func() (Amount, *big.Int) {
		units := new(big.Int).Mul(big.NewInt(random.Int64()>>random.IntN(63)+1), big.NewInt(random.Int64N(2e7)-1e7))
		return MustParse(new(big.Rat).SetFrac(units, big.NewInt(unitsPerOne)).FloatString(Decimals)), units
	}
	assertEqual := func(operation string, actual Amount, units *big.Int) {
		t.Helper()
		expected := new(big.Rat).SetFrac(units, big.NewInt(unitsPerOne)).
			FloatString(Decimals)
		if actual.FormatFixed(Decimals) != expected {
			t.Fatalf("%s = %s; expected %s", operation, actual, expected)
		}
	}
	for range 5000 {
		a, unitsA := generateAmount()
		b, unitsB := generateAmount()
		numerator := random.Int64N(1e9)
		denominator := random.Int64N(1e9) + 1
		multiply := func(m, n *big.Int) *big.Int { return new(big.Int).Mul(m, n) }
		assertEqual("Add", a.Add(b), new(big.Int).Add(unitsA, unitsB))
		assertEqual("Sub", a.Sub(b), new(big.Int).Sub(unitsA, unitsB))
		assertEqual("Times", a.MulInt(numerator-denominator), multiply(unitsA, big.NewInt(numerator-denominator)))
		assertEqual(
			"Scale",
			a.MulRatio(numerator, denominator),
			new(big.Int).Quo(multiply(unitsA, big.NewInt(numerator)), big.NewInt(denominator)),
		)
		assertEqual("Mul", a.Mul(b), new(big.Int).Quo(multiply(unitsA, unitsB), big.NewInt(unitsPerOne)))
		if unitsB.BitLen() > 30 {
			assertEqual(
				"MulDiv",
				a.MulDiv(NewFromInt(-3), b),
				new(big.Int).Quo(multiply(unitsA, big.NewInt(-3*unitsPerOne)), unitsB),
			)
			assertEqual("Div", a.Div(b), new(big.Int).Quo(multiply(unitsA, big.NewInt(unitsPerOne)), unitsB))
		}
		if a.Cmp(b) != unitsA.Cmp(unitsB) || a.Less(b) != (unitsA.Cmp(unitsB) < 0) || NewFromBytes(a.ToBytes()) != a {
			t.Fatalf("%s and %s compare or round-trip wrongly", a, b)
		}
	}
}
