package accounting

import (
	"cmp"
	"fmt"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// daySelection is a set of billed days, with their providers and a total amount.
type daySelection struct {
	days      map[calendar.Day]bool
	providers map[string]bool
	amount    money.Amount
}

func (r *Reconciliation) selectDays(
	matchDay func(*ReconciledDay) (money.Amount, bool),
) (selection daySelection, isFound bool) {
	selection = daySelection{days: map[calendar.Day]bool{}, providers: map[string]bool{}}
	for _, reconciledDay := range r.Days {
		if amount, isMatch := matchDay(reconciledDay); isMatch {
			selection.days[reconciledDay.Day], selection.providers[reconciledDay.Provider], selection.amount = true, true, selection.amount.Add(
				amount,
			)
		}
	}
	return selection, len(selection.days) > 0
}

func (s daySelection) String() string {
	return report.FormatPlural(len(s.days), "day") + " of " + analytics.FormatTruncatedList(s.providers)
}

func (r *Reconciliation) buildNotices(
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	billMatch *ledger.BillMatch,
	provider string,
) (notices []report.Notice) {
	addNotice := func(code, link, format string, args ...any) {
		notices = append(notices, report.Notice{Code: code, Link: link, Text: fmt.Sprintf(format, args...)})
	}
	if len(snapshot.Config.Bills.Days) == 0 {
		addNotice(
			"no_bill",
			"/import",
			"No provider's bill is imported. Import a cost export to set the logs against it.",
		)
		return notices
	} else if len(r.Days) == 0 {
		addNotice("empty_period", "", "No bill covers a day of this period.")
		return notices
	}
	selection, isFound := r.selectDays(func(reconciledDay *ReconciledDay) (money.Amount, bool) {
		return money.Zero, reconciledDay.MissingRate != nil
	})
	if isFound {
		firstMissingRateDay := r.Days[slices.IndexFunc(r.Days, func(reconciledDay *ReconciledDay) bool {
			return reconciledDay.MissingRate != nil
		})]
		addNotice(
			"missing_rate",
			"/import",
			"The bill is not compared for %s, and is in no figure: import an exchange rate from %s.",
			selection,
			firstMissingRateDay.MissingRate,
		)
	}
	if selection, isFound := r.selectDays(func(reconciledDay *ReconciledDay) (money.Amount, bool) {
		return reconciledDay.unloggedCost, !reconciledDay.HasAmount && reconciledDay.MissingRate == nil
	}); isFound {
		addNotice(
			"counts_only",
			"/import",
			"For %s there are token counts but no amounts, so the billed cost is unknown: import the cost export too. "+
				"At your prices, the billed less the logged tokens come to %s.",
			selection,
			snapshot.Config.Currency.FormatSigned(selection.amount),
		)
	}
	if r.total.unpricedRequestCount > 0 {
		addNotice(
			"unpriced",
			"/settings/prices",
			"Logged cost leaves out %s with no known price, so all that they were billed is in the difference. Add a price or an alias.",
			report.FormatPlural(r.total.unpricedRequestCount, "request"),
		)
	}
	if selection, isFound := r.selectDays(func(reconciledDay *ReconciledDay) (money.Amount, bool) {
		return reconciledDay.BilledAmount, reconciledDay.IsIncludedInCOGS() &&
			reconciledDay.BilledAmount.IsPositive() &&
			!slices.Contains(billMatch.ProviderByDimensions, reconciledDay.Provider)
	}); isFound {
		addNotice(
			"unmatched_bill",
			"/import",
			"No logged request is from %s, so all %s of the bill adds to COGS. If the logs hold that traffic under another provider, "+
				"it counts twice: undo the bill's import, and give it the logs' name for the provider.",
			analytics.FormatTruncatedList(selection.providers),
			snapshot.Config.Currency.FormatRounded(selection.amount),
		)
	}
	if selection, isFound := r.selectDays(func(reconciledDay *ReconciledDay) (money.Amount, bool) {
		return reconciledDay.BilledAmount, reconciledDay.IsSpreadFromMonthlyTotal
	}); isFound {
		addNotice(
			"month_on_one_day",
			"/import",
			"%s from %s has one date a month and fits the month's logs, not that day's, so it is taken for the whole month. "+
				"If it is for other days, give the bill an end column and import it again.",
			snapshot.Config.Currency.FormatRounded(selection.amount),
			analytics.FormatTruncatedList(selection.providers),
		)
	}
	if providers := r.findProvidersBilledBelowLogs(); len(providers) > 0 {
		addNotice(
			"billed_short",
			"/import",
			"The logs hold over a tenth more cost than the bill from %s, and COGS follows the bill. "+
				"If the export has only some projects or accounts, import the others.",
			analytics.FormatTruncatedList(providers),
		)
	}
	if selection, isFound := r.selectDays(func(reconciledDay *ReconciledDay) (money.Amount, bool) {
		return reconciledDay.BilledAmount, reconciledDay.HasAmount && !reconciledDay.IsInUsageWindow &&
			!reconciledDay.BilledAmount.IsZero()
	}); isFound {
		addNotice(
			"outside_usage",
			"",
			"%s was billed on days outside the workspace's usage (%s). It is in the difference but not in COGS, since those days have no revenue either.",
			snapshot.Config.Currency.FormatRounded(selection.amount),
			selection,
		)
	}
	if selection, isFound := r.selectDays(func(reconciledDay *ReconciledDay) (money.Amount, bool) {
		return money.Zero, reconciledDay.IsIncomplete
	}); isFound {
		addNotice(
			"unfinished_day",
			"",
			"%s was imported before it was over, so its difference is not in COGS. Import a later export.",
			selection,
		)
	}
	if selection, isFound := r.selectDays(func(reconciledDay *ReconciledDay) (money.Amount, bool) {
		return reconciledDay.priorityTierCost, !reconciledDay.priorityTierCost.IsZero()
	}); isFound {
		addNotice(
			"priority_tier",
			"",
			"Anthropic's cost report leaves out Priority Tier, so %s of logged cost is not compared, and stays in COGS as logged.",
			snapshot.Config.Currency.FormatRounded(selection.amount),
		)
	}
	if selection, isFound := r.selectDays(func(reconciledDay *ReconciledDay) (money.Amount, bool) {
		return money.Zero, reconciledDay.HasAmount && !reconciledDay.HasTokenCounts
	}); isFound {
		addNotice(
			"no_counts",
			"",
			"For %s the bill has no token counts, so the difference is unexplained. Import the provider's usage export as a bill to split it.",
			selection,
		)
	}
	if selection, isFound := r.selectDays(func(reconciledDay *ReconciledDay) (money.Amount, bool) {
		return money.Zero, slices.ContainsFunc(
			reconciledDay.Parts,
			func(part billing.BillDay) bool { return part.IsSpread },
		)
	}); isFound {
		addNotice(
			"spread",
			"",
			"Amounts for longer periods are spread evenly over %s, so compare those by month.",
			selection,
		)
	}
	if selection, isFound := r.selectDays(func(reconciledDay *ReconciledDay) (money.Amount, bool) {
		return money.Zero, reconciledDay.IsZoneApproximate
	}); isFound {
		addNotice(
			"other_time_zone",
			"",
			"For %s the bill's time zone is neither UTC nor the workspace's, so the nearer of those stands in, "+
				"and requests near midnight can fall on the next day or the one before.",
			selection,
		)
	}
	if cost, providers := computeUnbilledCost(snapshot, filter, billMatch, provider); len(providers) > 0 {
		addNotice(
			"not_covered",
			"",
			"No bill covers %s of this period's logged cost, at %s. It is not compared, and is in COGS as logged.",
			snapshot.Config.Currency.FormatRounded(cost),
			analytics.FormatTruncatedList(providers),
		)
	}
	return notices
}

// findProvidersBilledBelowLogs returns the providers whose logged cost exceeds the bill by more than 10%.
func (r *Reconciliation) findProvidersBilledBelowLogs() map[string]bool {
	providers := map[string]bool{}
	for provider, totals := range groupReconciliationTotals(r, func(reconciledDay *ReconciledDay, _ string) string { return reconciledDay.Provider }) {
		// Subtract rateDifference, because a discount confirmed by token counts needs no warning.
		if totals.billedCost.Sub(totals.rateDifference).MulRatio(11, 10).Less(totals.loggedCost) {
			providers[provider] = true
		}
	}
	return providers
}

// computeUnbilledCost returns the period's logged cost on days without a bill, and the providers of that cost.
func computeUnbilledCost(
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	billMatch *ledger.BillMatch,
	providerFilter string,
) (cost money.Amount, providers map[string]bool) {
	totalsByProvider := map[string]*ledger.Totals{}
	addUsage := func(dailyUsage *ledger.DailyUsage, target map[string]*ledger.Totals) {
		provider := cmp.Or(billMatch.ProviderByDimensions[dailyUsage.DimensionsIndex], "no named provider")
		if providerFilter == "" ||
			providerFilter == provider {
			if target[provider] == nil {
				target[provider] = &ledger.Totals{}
			}
			snapshot.AddDailyUsage(target[provider], dailyUsage)
		}
	}
	(&analytics.Scope{Snapshot: snapshot, Filter: filter}).ForEachUsage(
		func(dailyUsage *ledger.DailyUsage, _ *ledger.UsageDimensions) { addUsage(dailyUsage, totalsByProvider) },
	)
	coveredTotalsByProvider := map[string]*ledger.Totals{}
	billMatch.ForEachUsage(func(_ *ledger.ProviderBillDay, dailyUsage *ledger.DailyUsage, _ *ledger.UsageDimensions) {
		if dailyUsage.Day >= filter.From && dailyUsage.Day < filter.Until {
			addUsage(dailyUsage, coveredTotalsByProvider)
		}
	})
	providers = map[string]bool{}
	for provider, totals := range totalsByProvider {
		unbilledCost := totals.Cost.Priced.Sub(cmp.Or(coveredTotalsByProvider[provider], &ledger.Totals{}).Cost.Priced)
		if unbilledCost.IsPositive() {
			cost = cost.Add(unbilledCost)
			providers[provider] = true
		}
	}
	return cost, providers
}
