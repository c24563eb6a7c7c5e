package margin

import (
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
)

// WhaleCurvePoint is the cumulative margin of the CustomerCount most profitable customers.
type WhaleCurvePoint struct {
	CustomerCount int
	Margin        money.Amount
}

// WhaleCurve is the cumulative margin of customers sorted by descending margin.
type WhaleCurve struct {
	Points    []WhaleCurvePoint
	Peak, End WhaleCurvePoint
}

// GetLossAfterPeak returns the total loss of the customers after Peak.
func (w WhaleCurve) GetLossAfterPeak() money.Amount { return w.Peak.Margin.Sub(w.End.Margin) }

// ComputeWhaleCurve returns the curve of the customers with positive, known revenue.
func ComputeWhaleCurve(scope *analytics.Scope) WhaleCurve {
	if !scope.IsPriced() { // Without prices, the curve would include only customers with no usage.
		return NewWhaleCurve(nil)
	}
	return NewWhaleCurve(analytics.MapAccounts(scope, func(_ int, account *ledger.Account, margin *money.Amount) bool {
		sum := scope.SumAccountEntries(account)
		*margin = sum.GetMargin()
		return sum.Revenue.Amount.IsPositive() && !sum.Revenue.Has(money.RevenueUnknown) && sum.Cost.IsKnown()
	}))
}

// NewWhaleCurve builds the curve of margins, which it sorts in place.
func NewWhaleCurve(margins []money.Amount) (curve WhaleCurve) {
	const maxSampledPoints, endPointCount = 200, 20
	slices.SortFunc(margins, func(a, b money.Amount) int { return b.Cmp(a) })
	curve.Points = []WhaleCurvePoint{{}}
	for i, margin := range margins {
		curve.End = (WhaleCurvePoint{CustomerCount: i + 1, Margin: curve.End.Margin.Add(margin)})
		if margin.IsPositive() {
			curve.Peak = curve.End
		}
		isPeak := margin.IsPositive() && (i+1 == len(margins) || !margins[i+1].IsPositive())
		if isPeak || i < endPointCount || i >= len(margins)-endPointCount || i%(len(margins)/maxSampledPoints+1) == 0 {
			curve.Points = append(curve.Points, curve.End)
		}
	}
	return curve
}
