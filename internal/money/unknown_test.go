package money

import "testing"

func TestUnknownPropagatesThroughArithmetic(t *testing.T) {
	three := NewFromInt(3)
	unpricedCost := Cost{UnpricedCount: 2}
	knownRevenue := Revenue{Amount: three, Parts: RevenueKnown}
	unknownRevenue := Revenue{Parts: RevenueUnknown}
	unpricedMarkup := Revenue{Parts: RevenueKnown | RevenueUnpriced}
	for name, test := range map[string]struct{ actual, expected Optional }{
		"no requests cost 0":     {Cost{}.ToOptional(), NewOptional(Zero)},
		"only unpriced requests": {unpricedCost.Add(Cost{}).ToOptional(), Optional{}},
		"partly priced requests": {unpricedCost.Add(Cost{Priced: three}).ToOptional(), NewOptional(three)},
		"cost without its priced part": {
			Cost{Priced: three, UnpricedCount: 1}.Sub(Cost{Priced: three}).ToOptional(),
			Optional{},
		},
		"derived from an unknown cost": {unpricedCost.Derive(three), Optional{}},
		"total with other costs":       {unpricedCost.DeriveTotal(three), NewOptional(three)},
		"total without other costs":    {unpricedCost.DeriveTotal(Zero), Optional{}},
		"only unknown revenue":         {unknownRevenue.Add(Revenue{}).ToOptional(Cost{}), Optional{}},
		"partly known revenue":         {unknownRevenue.Add(knownRevenue).ToOptional(Cost{}), NewOptional(three)},
		"invoice without exchange rate": {
			knownRevenue.Add(Revenue{Parts: RevenueUnconverted}).ToOptional(Cost{}),
			Optional{},
		},
		"markup on an unknown cost": {unpricedMarkup.ToOptional(unpricedCost), Optional{}},
		"known minus unknown":       {NewOptional(three).Sub(Optional{}), Optional{}},
		"unknown plus known":        {Optional{}.Add(NewOptional(three)), Optional{}},
		"known plus known":          {NewOptional(three).Add(NewOptional(One)), NewOptional(NewFromInt(4))},
	} {
		if test.actual != test.expected {
			t.Errorf("%s: %+v; expected %+v", name, test.actual, test.expected)
		}
	}
}
