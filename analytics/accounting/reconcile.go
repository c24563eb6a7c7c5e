package accounting

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usererror"
)

// BillGroupings lists the values of Filter.GroupBy for the reconciliation report.
var BillGroupings = []string{"month", "day", "provider", "model"}

// ReconciliationFigures compares logged usage with the provider's bill. Difference is BilledCost minus LoggedCost, and
// equals the sum of MissingTrafficCost, RateDifference and UnexplainedDifference.
type ReconciliationFigures struct {
	LoggedCost            money.Optional `json:"logged_cost"`
	BilledCost            money.Optional `json:"billed_cost" label:"Billed cost"`
	Difference            money.Optional `json:"difference" label:"Difference"`
	DifferenceRate        report.Share   `json:"difference_rate"`
	MissingTrafficCost    money.Optional `json:"missing_traffic"`
	RateDifference        money.Optional `json:"rate_difference"`
	UnexplainedDifference money.Optional `json:"unexplained"`
	DifferenceInCOGS      money.Optional `json:"difference_in_cogs"`
	// The token counts cover only the days for which the bill has token counts.
	LoggedInputTokens    report.Number `json:"logged_input_tokens"`
	BilledInputTokens    report.Number `json:"billed_input_tokens"`
	LoggedOutputTokens   report.Number `json:"logged_output_tokens"`
	BilledOutputTokens   report.Number `json:"billed_output_tokens"`
	UnpricedRequestCount int64         `json:"unpriced_requests"`
}

// ReconciliationRow holds the figures of one group and provider.
type ReconciliationRow struct {
	Key      string `json:"key"`
	Provider string `json:"provider"`
	ReconciliationFigures
}

// ReconciliationReport compares logged cost with billed cost.
type ReconciliationReport = report.Report[ReconciliationFigures, ReconciliationRow]

// reconciliationTotals holds the sums from which ReconciliationFigures is computed.
type reconciliationTotals struct {
	// hasBilledAmount and hasTokenCounts are true if the bill has an amount or token counts, respectively, for any
	// included day.
	hasBilledAmount, hasTokenCounts                                              bool
	loggedCost, billedCost, missingTrafficCost, rateDifference, differenceInCOGS money.Amount
	// uncomparedCost is the logged cost of the days without a billed amount.
	uncomparedCost             money.Amount
	loggedTokens, billedTokens [2]int64 // Index 0 is input, index 1 is output.
	unpricedRequestCount       int64
}

func (t *reconciliationTotals) mergeTotals(other *reconciliationTotals) {
	t.hasBilledAmount = t.hasBilledAmount || other.hasBilledAmount
	t.hasTokenCounts = t.hasTokenCounts || other.hasTokenCounts
	t.unpricedRequestCount += other.unpricedRequestCount
	t.loggedCost = t.loggedCost.Add(other.loggedCost)
	t.billedCost = t.billedCost.Add(other.billedCost)
	t.uncomparedCost = t.uncomparedCost.Add(other.uncomparedCost)
	t.missingTrafficCost = t.missingTrafficCost.Add(other.missingTrafficCost)
	t.rateDifference = t.rateDifference.Add(other.rateDifference)
	t.differenceInCOGS = t.differenceInCOGS.Add(other.differenceInCOGS)
	for i := range t.loggedTokens {
		t.loggedTokens[i], t.billedTokens[i] = t.loggedTokens[i]+other.loggedTokens[i], t.billedTokens[i]+other.billedTokens[i]
	}
}

// getFigures converts the totals to ReconciliationFigures. LoggedCost covers only the days with a billed amount,
// unless hasAnyBilledAmount is false.
func (t *reconciliationTotals) getFigures(hasAnyBilledAmount bool) ReconciliationFigures {
	getAmountIfBilled := func(amount money.Amount) money.Optional {
		return money.NewOptionalIf(t.hasBilledAmount, amount)
	}
	getTokenCount := func(n int64) report.Number {
		if !t.hasTokenCounts {
			return report.Number(math.NaN())
		}
		return report.Number(n)
	}
	difference := t.billedCost.Sub(t.loggedCost)
	loggedCost := getAmountIfBilled(t.loggedCost)
	if !hasAnyBilledAmount {
		loggedCost = money.NewOptionalIf(t.hasTokenCounts, t.uncomparedCost)
	}
	return ReconciliationFigures{
		LoggedCost:            loggedCost,
		BilledCost:            getAmountIfBilled(t.billedCost),
		Difference:            getAmountIfBilled(difference),
		DifferenceRate:        report.ComputeShare(difference, t.billedCost),
		MissingTrafficCost:    getAmountIfBilled(t.missingTrafficCost),
		RateDifference:        getAmountIfBilled(t.rateDifference),
		UnexplainedDifference: getAmountIfBilled(difference.Sub(t.missingTrafficCost).Sub(t.rateDifference)),
		DifferenceInCOGS:      getAmountIfBilled(t.differenceInCOGS),
		LoggedInputTokens:     getTokenCount(t.loggedTokens[0]),
		BilledInputTokens:     getTokenCount(t.billedTokens[0]),
		LoggedOutputTokens:    getTokenCount(t.loggedTokens[1]),
		BilledOutputTokens:    getTokenCount(t.billedTokens[1]),
		UnpricedRequestCount:  t.unpricedRequestCount,
	}
}

// Reconciliation holds the daily comparison of logs and provider bills, before grouping.
type Reconciliation struct {
	// Days is sorted by provider, then by day.
	Days    []*ReconciledDay
	Notices []report.Notice
	total   reconciliationTotals
}

// ReconciledDay is the comparison for one provider and day.
type ReconciledDay struct {
	*ledger.ProviderBillDay
	usageByModel  map[string]*dailyModelUsage
	totalsByModel map[string]*reconciliationTotals // The key is the model's display name.
	// priorityTierCost is the logged cost that the bill excludes. unloggedCost is the cost of billed tokens missing
	// from the logs, on a day without a billed amount.
	priorityTierCost, unloggedCost money.Amount
}

// ListBillProviders returns the providers that have a bill.
func ListBillProviders(snapshot *ledger.Snapshot) (providers []string) {
	for i := range snapshot.Config.Bills.Days {
		providers = append(providers, snapshot.Config.Bills.Days[i].Provider)
	}
	return slices.Compact(providers)
}

// ReconcileBills compares logs and bills for the billed days in the filter's period. An empty provider selects all
// providers.
func ReconcileBills(snapshot *ledger.Snapshot, filter analytics.Filter, provider string) (*Reconciliation, error) {
	if filter.Plan != "" || filter.Customer != "" {
		return nil, usererror.Newf("a provider's bill is not by plan or customer; leave them out")
	}
	if requestedProvider, billedProviders := provider, ListBillProviders(snapshot); requestedProvider != "" {
		provider = catalog.NormalizeProvider(requestedProvider)
		if !slices.Contains(billedProviders, provider) {
			return nil, usererror.Newf(
				"there is no bill from %q; the providers with one are: %s",
				requestedProvider,
				cmp.Or(strings.Join(billedProviders, ", "), "none"),
			)
		}
	}
	billMatch := snapshot.MatchBills()
	nameResolver := newModelNameResolver(snapshot)
	reconciledByBilledDay := make(map[*ledger.ProviderBillDay]*ReconciledDay, len(billMatch.Days))
	for i := range billMatch.Days {
		// Include one extra day on each side, because it can be assigned to a month in the period.
		providerBillDay := &billMatch.Days[i]
		if (provider == "" || providerBillDay.Provider == provider) &&
			providerBillDay.Day >= filter.From-1 &&
			providerBillDay.Day <= filter.Until {
			reconciledByBilledDay[providerBillDay] = newReconciledDay(snapshot, providerBillDay, nameResolver)
		}
	}
	billMatch.ForEachUsage(
		func(providerBillDay *ledger.ProviderBillDay, dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
			if day := reconciledByBilledDay[providerBillDay]; day != nil {
				day.addLoggedUsage(snapshot, dailyUsage, dimensions, nameResolver.resolveLoggedModel(dimensions))
			}
		},
	)
	result := &Reconciliation{}
	hasWholeMonths := filter.HasWholeMonths()
	for i := range billMatch.Days {
		reconciledDay := reconciledByBilledDay[&billMatch.Days[i]]
		if reconciledDay == nil {
			continue
		}
		effectiveDay := reconciledDay.Day
		if hasWholeMonths {
			effectiveDay = reconciledDay.Month.GetFirstDay()
		}
		if effectiveDay >= filter.From && effectiveDay < filter.Until {
			reconciledDay.computeModelTotals(nameResolver)
			result.Days = append(result.Days, reconciledDay)
			for _, totals := range reconciledDay.totalsByModel {
				result.total.mergeTotals(totals)
			}
		}
	}
	result.Notices = result.buildNotices(snapshot, filter, billMatch, provider)
	return result, nil
}

// GetSummary returns the figures of all days combined.
func (r *Reconciliation) GetSummary() ReconciliationFigures {
	return r.total.getFigures(r.total.hasBilledAmount)
}

// GetFiguresByDay returns the figures of each day, summed over all providers.
func (r *Reconciliation) GetFiguresByDay() map[calendar.Day]ReconciliationFigures {
	figuresByDay := map[calendar.Day]ReconciliationFigures{}
	for day, totals := range groupReconciliationTotals(r, func(reconciledDay *ReconciledDay, _ string) calendar.Day { return reconciledDay.Day }) {
		figuresByDay[day] = totals.getFigures(r.total.hasBilledAmount)
	}
	return figuresByDay
}

// FindMatchingDayRange returns the first and last day on which the figures of provider and model satisfy isMatch, and
// the combined figures of the matching days.
func (r *Reconciliation) FindMatchingDayRange(
	provider, model string,
	isMatch func(*ReconciliationFigures) bool,
) (firstDay, lastDay calendar.Day, figures ReconciliationFigures) {
	var sum reconciliationTotals
	firstDay = calendar.MaxDay
	for _, reconciledDay := range r.Days {
		totals := reconciledDay.totalsByModel[model]
		if reconciledDay.Provider == provider && totals != nil &&
			isMatch(new(totals.getFigures(true))) {
			firstDay = min(firstDay, reconciledDay.Day)
			lastDay = reconciledDay.Day
			sum.mergeTotals(totals)
		}
	}
	return firstDay, lastDay, sum.getFigures(true)
}

func groupReconciliationTotals[K comparable](
	reconciliation *Reconciliation,
	getKey func(reconciledDay *ReconciledDay, model string) K,
) map[K]*reconciliationTotals {
	totalsByKey := map[K]*reconciliationTotals{}
	for _, reconciledDay := range reconciliation.Days {
		for model, totals := range reconciledDay.totalsByModel {
			key := getKey(reconciledDay, model)
			if totalsByKey[key] == nil {
				totalsByKey[key] = &reconciliationTotals{}
			}
			totalsByKey[key].mergeTotals(totals)
		}
	}
	return totalsByKey
}

// BuildReport groups the comparison by provider and Filter.GroupBy.
func (r *Reconciliation) BuildReport(filter analytics.Filter) (*ReconciliationReport, error) {
	groupBy := cmp.Or(filter.GroupBy, BillGroupings[0])
	defaultSort := "key"
	if !slices.Contains(BillGroupings, groupBy) {
		return nil, usererror.Newf("by is %q; use one of %s", groupBy, strings.Join(BillGroupings, ", "))
	} else if groupBy == "provider" || groupBy == "model" {
		defaultSort = "-billed_cost"
	}
	totalsByKey := groupReconciliationTotals(r, func(reconciledDay *ReconciledDay, model string) [2]string {
		switch groupBy {
		case "month":
			return [2]string{reconciledDay.Month.String(), reconciledDay.Provider}
		case "day":
			return [2]string{reconciledDay.Day.String(), reconciledDay.Provider}
		case "provider":
			return [2]string{reconciledDay.Provider, reconciledDay.Provider}
		}
		return [2]string{model, reconciledDay.Provider}
	})
	result := &ReconciliationReport{Summary: r.GetSummary(), Notices: r.Notices}
	for _, key := range slices.SortedFunc(maps.Keys(totalsByKey), func(a, b [2]string) int {
		return slices.Compare(a[:], b[:])
	}) {
		totals := totalsByKey[key]
		if key[0] != notItemisedLabel || *totals != (reconciliationTotals{
			hasBilledAmount: totals.hasBilledAmount,
			hasTokenCounts:  totals.hasTokenCounts,
		}) {
			result.Rows = append(result.Rows, ReconciliationRow{
				Key:                   key[0],
				Provider:              key[1],
				ReconciliationFigures: totals.getFigures(r.total.hasBilledAmount),
			})
		}
	}
	return result, result.ApplyPaging(filter.Paging, defaultSort)
}
