package ledger

import (
	"maps"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
)

// computeUnreconciledCosts returns billed minus logged cost for each month that has a provider bill.
func (s *Snapshot) computeUnreconciledCosts() map[calendar.Month]money.Amount {
	if len(s.Config.Bills.Days) == 0 {
		return nil
	}
	// Pricing is slower than addition, so consecutive days with the same dimensions, rate and month are summed and
	// priced once.
	type pricingBatch struct {
		usageRow DailyUsage
		rate     *catalog.Rate
		month    calendar.Month
		isOpen   bool
	}
	differenceByMonth := map[calendar.Month]money.Amount{}
	batches := make([]pricingBatch, len(s.Dimensions))
	flushBatch := func(batch *pricingBatch) {
		if batch.isOpen {
			var totals Totals
			s.AddDailyUsage(&totals, &batch.usageRow)
			differenceByMonth[batch.month] = differenceByMonth[batch.month].Sub(totals.Cost.Priced)
		}
	}
	billMatch := s.MatchBills()
	billMatch.ForEachUsage(func(billDay *ProviderBillDay, dailyUsage *DailyUsage, dimensions *UsageDimensions) {
		if !billDay.IsIncludedInCOGS() || billDay.ExcludesTier(dimensions.Tier) {
			return
		}
		batch := &batches[dailyUsage.DimensionsIndex]
		rate := dimensions.GetRate(dailyUsage.Day)
		if batch.isOpen && batch.rate == rate &&
			batch.month == billDay.Month {
			batch.usageRow.AddUsage(dailyUsage)
		} else {
			flushBatch(batch)
			*batch = pricingBatch{usageRow: *dailyUsage, rate: rate, month: billDay.Month, isOpen: true}
		}
	})
	for i := range batches {
		flushBatch(&batches[i])
	}
	for i := range billMatch.Days {
		if billDay := &billMatch.Days[i]; billDay.IsIncludedInCOGS() {
			differenceByMonth[billDay.Month] = differenceByMonth[billDay.Month].Add(billDay.BilledAmount)
		}
	}
	return differenceByMonth
}

// buildUnreconciledEntries creates one entry per month for billed minus logged cost, plus any monthly cost that could
// not be allocated.
func (b *snapshotBuilder) buildUnreconciledEntries() {
	snapshot := b.snapshot
	differenceByMonth := map[calendar.Month]money.Amount{}
	maps.Copy(differenceByMonth, snapshot.computeUnreconciledCosts())
	account := b.getMutableAccount(unreconciledIndex)
	account.RestatedEntries = nil
	for _, month := range snapshot.months {
		if difference := differenceByMonth[month].Add(b.unallocatedCostByMonth[month]); !difference.IsZero() {
			from, until := snapshot.GetCoveredDays(month)
			interval := &account.Intervals[0]
			period := pricing.Period{
				Plan:      interval.Plan[0],
				Interval:  interval,
				From:      from,
				Until:     until,
				Month:     month,
				CycleFrom: month.GetFirstDay(),
				CycleDays: int32(month.CountDays()),
			}
			account.RestatedEntries = append(
				account.RestatedEntries,
				Entry{Period: period, COGS: difference, SharedCost: difference},
			)
		}
	}
}
