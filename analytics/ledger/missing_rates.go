package ledger

import (
	"slices"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/fx"
	"tokenmargin/internal/money"
)

// ListMissingRates returns the exchange rates that invoices, bills and other costs require but that are missing.
func (s *Snapshot) ListMissingRates() []fx.MissingRate {
	return s.AppendMissingCostRates(slices.Clone(s.Config.RevenueSchedule.MissingRates), 0, calendar.MaxDay)
}

// AppendMissingCostRates appends the missing exchange rates for the bills and other costs of the days [firstDay,
// until).
func (s *Snapshot) AppendMissingCostRates(
	missingRates []fx.MissingRate,
	firstDay, until calendar.Day,
) []fx.MissingRate {
	checkRate := func(amount money.Amount, sourceCurrency money.Currency, day calendar.Day) {
		if day < firstDay || day >= until {
			return
		}
		_, ok := s.Config.ExchangeTable.ConvertAmount(amount, sourceCurrency, day)
		if !ok && !slices.ContainsFunc(missingRates, func(missingRate fx.MissingRate) bool {
			return missingRate.From == sourceCurrency && missingRate.Day <= day
		}) {
			missingRates = append(missingRates, fx.MissingRate{From: sourceCurrency, To: s.Config.Currency, Day: day})
		}
	}
	for i := range s.Config.Bills.Days {
		for _, item := range s.Config.Bills.Days[i].Items {
			checkRate(item.Amount, item.Currency, s.Config.Bills.Days[i].Day)
		}
	}
	for _, month := range s.months {
		day, _ := s.GetCoveredDays(month)
		if fees := s.Config.Costs.PaymentFees; fees != nil {
			checkRate(fees.FixedFee, fees.Currency, day)
		}
		for _, cost := range s.Config.Costs.ListMonthlyCosts(month) {
			checkRate(cost.Amount, cost.Currency, day)
		}
	}
	return missingRates
}
