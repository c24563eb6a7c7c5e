package ledger

import (
	"slices"

	"tokenmargin/internal/billing"
)

// findMonthlyTotals returns the months for which a generic bill lists the monthly total under one date, as an invoice
// does. Comparing that total with one day's logs would count the month twice in COGS.
func (m *BillMatch) findMonthlyTotals() map[billing.ProviderMonth]bool {
	var months map[billing.ProviderMonth]bool
	for i := range m.Days {
		billDay := &m.Days[i]
		isSameProviderMonth := func(j int) bool {
			return j >= 0 && j < len(m.Days) && m.Days[j].Provider == billDay.Provider &&
				m.Days[j].Month == billDay.Month
		}
		hasExplicitPeriod := slices.ContainsFunc(billDay.Parts, func(part billing.BillDay) bool {
			return part.Format != billing.FormatGeneric || part.IsSpread || part.HasExplicitEnd
		})
		if billDay.HasAmount && !hasExplicitPeriod && !isSameProviderMonth(i-1) && !isSameProviderMonth(i+1) &&
			m.isMonthlyTotal(billDay) {
			if months == nil {
				months = map[billing.ProviderMonth]bool{}
			}
			months[billing.ProviderMonth{Provider: billDay.Provider, Month: billDay.Month}] = true
		}
	}
	return months
}

// isMonthlyTotal reports whether BilledAmount is closer to the month's logged cost than to the day's. The month's cost
// must exceed 3 times the day's for the two to be distinguishable.
func (m *BillMatch) isMonthlyTotal(billDay *ProviderBillDay) bool {
	var dayTotals, monthTotals Totals
	for _, planUsage := range m.snapshot.UsageByPlan {
		usageRows := planUsage.Daily.SelectRange(billDay.Month.GetFirstDay(), (billDay.Month + 1).GetFirstDay())
		for i := range usageRows {
			if dailyUsage := &usageRows[i]; m.ProviderByDimensions[dailyUsage.DimensionsIndex] == billDay.Provider {
				m.snapshot.AddDailyUsage(&monthTotals, dailyUsage)
				if dailyUsage.Day == billDay.Day {
					m.snapshot.AddDailyUsage(&dayTotals, dailyUsage)
				}
			}
		}
	}
	return dayTotals.Cost.Priced.MulInt(3).Less(monthTotals.Cost.Priced) &&
		dayTotals.Cost.Priced.Add(monthTotals.Cost.Priced).Less(billDay.BilledAmount.MulInt(2))
}
