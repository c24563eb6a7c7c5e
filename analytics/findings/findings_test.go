package findings

import (
	"slices"
	"testing"

	"tokenmargin/internal/money"
)

func TestRankFindings(t *testing.T) {
	newFinding := func(category category, amount int64) Finding {
		return Finding{Amount: money.NewFromInt(amount), category: category}
	}
	saving := newFinding(categorySaving, 1)
	smallLoss := newFinding(categoryLoss, 2)
	largeLoss := newFinding(categoryLoss, 3)
	smallSpend := newFinding(categorySpend, 40)
	largeSpend := newFinding(categorySpend, 50)
	for _, test := range []struct {
		name               string
		findings, expected []Finding
	}{
		{
			name:     "savings precede larger losses, and neither is truncated",
			findings: []Finding{smallLoss, largeSpend, largeLoss, saving, smallLoss},
			expected: []Finding{saving, largeLoss, smallLoss, smallLoss},
		},
		{
			name:     "the largest spend pads the list to three",
			findings: []Finding{smallSpend, largeSpend, smallLoss, saving},
			expected: []Finding{saving, smallLoss, largeSpend},
		},
		{
			name:     "a finding without a positive amount is removed",
			findings: []Finding{newFinding(categoryLoss, 0), newFinding(categoryLoss, -1), smallSpend},
			expected: []Finding{smallSpend},
		},
	} {
		if actual := rankFindings(test.findings); !slices.Equal(actual, test.expected) {
			t.Errorf("%s: actual %+v, expected %+v", test.name, actual, test.expected)
		}
	}
}
