package pricing

import (
	"cmp"
	"slices"

	"tokenmargin/internal/fx"
	"tokenmargin/internal/money"
)

// ApplyDefaultCurrency returns a copy in which each plan without a currency has the file's Currency, or else
// defaultCurrency.
func (f PlansFile) ApplyDefaultCurrency(defaultCurrency money.Currency) PlansFile {
	f.Plans = slices.Clone(f.Plans)
	for i := range f.Plans {
		if planCurrency := cmp.Or(f.Plans[i].Currency, f.Currency, defaultCurrency); planCurrency != "" {
			f.Plans[i].Currency = planCurrency.NormalizeCode()
		}
	}
	f.Currency = ""
	return f
}

// currencyConversion holds the conversion state of a plan whose currency is not the reporting currency.
type currencyConversion struct {
	history fx.QuoteHistory
	// unconvertedPlan replaces the plan in periods without an exchange rate.
	unconvertedPlan *Plan
}

// SetExchangeTable configures a newly created PlanSet to compute revenue in table's target currency, and returns the
// receiver.
func (s *PlanSet) SetExchangeTable(table *fx.Table) *PlanSet {
	s.exchangeTable = table
	if table == nil {
		return s
	}
	for _, versions := range s.Plans {
		for _, plan := range versions {
			if plan.IsDefined() && plan.Currency.NormalizeCode() != table.GetTargetCurrency() {
				unconvertedCopy := *plan
				plan.conversion = &currencyConversion{
					history:         table.GetHistory(plan.Currency),
					unconvertedPlan: &unconvertedCopy,
				}
				unconvertedCopy.status = statusUnconverted
				unconvertedCopy.conversion = plan.conversion
			}
		}
	}
	return s
}

// ResolveCurrency returns the currency for a plan being merged into the set: its own, else that of the plan it
// replaces, else the reporting currency.
func (s *PlanSet) ResolveCurrency(plan *Plan) money.Currency {
	switch replacedPlan := s.FindPlan(plan.Name); {
	case plan.Currency != "" || s.exchangeTable == nil:
		return plan.Currency.NormalizeCode()
	case replacedPlan != nil && replacedPlan.GetLatest().IsDefined():
		return replacedPlan.GetLatest().Currency.NormalizeCode()
	}
	return s.exchangeTable.GetTargetCurrency()
}

// HasForeignCurrency reports whether the plan's currency differs from the reporting currency.
func (p *Plan) HasForeignCurrency() bool { return p.conversion != nil }

// IsUnconverted reports whether a billed period's revenue is unknown because an exchange rate is missing.
func (p *Period) IsUnconverted() bool { return p.Plan.status == statusUnconverted }

// getRatio returns the exchange rate on the cycle's first day. If the rates start mid-cycle, the first rate applies to
// periods that start on or after its day.
func (c *currencyConversion) getRatio(period *Period) (fx.Ratio, bool) {
	if len(c.history) == 0 || period.From < c.history[0].EffectiveFrom {
		return fx.Ratio{}, false
	}
	quote, _ := c.history.FindQuote(max(period.CycleFrom, c.history[0].EffectiveFrom))
	return quote.Ratio, true
}

// convertToReportingCurrency converts amount from the plan's currency. It returns 0 if there is no exchange rate.
func (p *Period) convertToReportingCurrency(amount money.Amount) money.Amount {
	if p.Plan.conversion == nil {
		return amount
	}
	ratio, hasRate := p.Plan.conversion.getRatio(p)
	return convertAmount(amount, ratio, hasRate)
}

// ConvertToPlanCurrency converts amount from the reporting currency at the rate of period's cycle. It returns 0 if
// there is no exchange rate.
func (p *Plan) ConvertToPlanCurrency(amount money.Amount, period *Period) money.Amount {
	if p.conversion == nil {
		return amount
	}
	ratio, hasRate := p.conversion.getRatio(period)
	return convertAmount(amount, ratio.GetInverse(), hasRate)
}

func convertAmount(amount money.Amount, ratio fx.Ratio, hasRate bool) money.Amount {
	switch {
	case !hasRate || amount.IsZero():
		return money.Zero
	case amount.ToFloat64()*ratio.ToFloat() >= saturationLimit:
		return saturatedAmount
	}
	return ratio.ConvertAmount(amount)
}

// markUnconverted marks a paid period's revenue as unknown if its exchange rate is missing.
func (p *Period) markUnconverted() {
	if _, hasRate := p.Plan.conversion.getRatio(p); !hasRate && !p.IsFree() {
		p.Plan = p.Plan.conversion.unconvertedPlan
	}
}
