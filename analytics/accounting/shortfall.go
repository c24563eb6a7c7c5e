package accounting

import (
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// ShortfallFigures holds the amount by which invoices are below the modelled revenue. The first three fields sum to
// Shortfall.
type ShortfallFigures struct {
	UnderbilledAmount money.Amount `json:"underbilled"`
	UninvoicedFees    money.Amount `json:"uninvoiced_fees"`
	UninvoicedUsage   money.Amount `json:"uninvoiced_usage"`
	Shortfall         money.Amount `json:"shortfall"`
}

// ShortfallRow holds the shortfall of one customer.
type ShortfallRow struct {
	CustomerID string `json:"customer_id"`
	Name       string `json:"name"`
	Plan       string `json:"plan"`
	ShortfallFigures
}

// ShortfallSummary holds the totals of the rows.
type ShortfallSummary struct {
	CustomerCount int `json:"customers" label:"Customers invoiced short"`
	ShortfallFigures
}

// ShortfallReport lists the customers invoiced less than their modelled revenue.
type ShortfallReport = report.Report[ShortfallSummary, ShortfallRow]

// BuildShortfallReport compares invoices, before credit notes, with the revenue modelled from plans and usage.
func BuildShortfallReport(snapshot *ledger.Snapshot, filter analytics.Filter) (*ShortfallReport, error) {
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	result := &ShortfallReport{Notices: scope.BuildMissingRateNotices()}
	if len(snapshot.Config.RevenueSchedule.Lines) == 0 {
		result.Notices = append(result.Notices, report.Notice{
			Code: "no_invoices",
			Link: "/import",
			Text: "There are no invoices to compare with the plans yet.",
		})
	}
	result.Rows = analytics.MapAccounts(scope, func(_ int, account *ledger.Account, row *ShortfallRow) bool {
		if !account.IsCustomer() || len(snapshot.Config.RevenueSchedule.Lines) == 0 {
			return false
		}
		row.CustomerID = account.ID
		row.Name = account.Name
		addUninvoicedAmounts(scope, account, row)
		row.UnderbilledAmount = computeUnderbilledAmount(scope, account)
		row.Shortfall = row.UnderbilledAmount.Add(row.UninvoicedFees).Add(row.UninvoicedUsage)
		return row.Shortfall.Round(snapshot.Config.Currency.GetDecimals()).IsPositive()
	})
	summary := &result.Summary
	for _, row := range result.Rows {
		summary.ShortfallFigures = ShortfallFigures{
			UnderbilledAmount: summary.UnderbilledAmount.Add(row.UnderbilledAmount),
			UninvoicedFees:    summary.UninvoicedFees.Add(row.UninvoicedFees),
			UninvoicedUsage:   summary.UninvoicedUsage.Add(row.UninvoicedUsage),
			Shortfall:         summary.Shortfall.Add(row.Shortfall),
		}
	}
	summary.CustomerCount = len(result.Rows)
	return result, result.ApplyPaging(filter.Paging, "-shortfall")
}

// addUninvoicedAmounts adds accrued amounts whose invoice was due within the range of imported issue dates. A fee is
// due on the first day of its cycle, and usage on the day after the cycle ends. The last issue date is excluded,
// because that invoice may have been issued after the export.
func addUninvoicedAmounts(scope *analytics.Scope, account *ledger.Account, row *ShortfallRow) {
	isWithinIssuePeriod := func(day calendar.Day) bool {
		return day >= scope.Config.RevenueSchedule.FirstIssueDay && day < scope.Config.RevenueSchedule.LastIssueDay
	}
	for i := range account.RestatedEntries {
		entry := &account.RestatedEntries[i]
		if !scope.CoversEntry(entry) {
			continue
		}
		row.Plan = entry.Plan.Name
		if entry.GetModelledRevenue().IsZero() {
			continue
		}
		invoiced := entry.Invoiced
		fees := entry.GetFees()
		feeDueDay := max(entry.CycleFrom, entry.Interval.PlanStart)
		if entry.Plan.IsAnnual() {
			elapsedYears := (entry.CycleFrom.GetMonth() - entry.Interval.PlanStart.GetMonth()) / 12
			feeDueDay = max(
				entry.Interval.PlanStart,
				(entry.Interval.PlanStart.GetMonth() + 12*elapsedYears).GetNthDay(entry.Interval.AnchorDay),
			)
		}
		if (invoiced == nil || !invoiced.FeeCovered) && isWithinIssuePeriod(feeDueDay) {
			row.UninvoicedFees = row.UninvoicedFees.Add(fees)
		}
		if (invoiced == nil || !invoiced.UsageCovered) &&
			isWithinIssuePeriod(entry.CycleFrom+calendar.Day(entry.CycleDays)) {
			row.UninvoicedUsage = row.UninvoicedUsage.Add(entry.GetModelledRevenue().Sub(fees))
		}
	}
}

// servicePeriod is a merged set of overlapping invoice lines, such as a fee and its prorations.
type servicePeriod struct {
	from, until                           calendar.Day
	billedAmount                          money.Amount
	coversFee, coversUsage, isUnconverted bool
}

// computeUnderbilledAmount compares entire service periods, because invoice lines and the revenue model distribute an
// amount over days differently. A difference of up to one day's amount is ignored: billing systems prorate by the
// second, and the model by the day.
func computeUnderbilledAmount(scope *analytics.Scope, account *ledger.Account) (total money.Amount) {
	for _, period := range mergeServicePeriods(account.RevenueLines) {
		if period.isUnconverted || !overlapsAccountDays(scope, account, period.from, period.until) {
			continue
		}
		var expectedAmount money.Amount
		if period.coversFee {
			pricing.ForEachPeriod(
				account.Intervals,
				period.from,
				min(period.until, scope.LastDay+5*366),
				func(billingPeriod pricing.Period) { expectedAmount = expectedAmount.Add(billingPeriod.GetFees()) },
			)
		}
		for i, endIndex := ledger.FindEntryRange(account.RestatedEntries, period.from, period.until); i < endIndex && period.coversUsage; i++ {
			expectedAmount = expectedAmount.Add(
				account.RestatedEntries[i].GetModelledRevenue().Sub(account.RestatedEntries[i].GetFees()),
			)
		}
		// Assign the difference to the period that contains its first day with data, so that periods are additive.
		firstDay := max(period.from, scope.FirstDay)
		difference := expectedAmount.Sub(period.billedAmount)
		if firstDay >= scope.From && firstDay <= scope.LastDay && period.until > scope.FirstDay &&
			computeTolerance(expectedAmount, period, scope.Config.Currency).Less(difference) {
			total = total.Add(difference)
		}
	}
	return total
}

func computeTolerance(expectedAmount money.Amount, period servicePeriod, currency money.Currency) money.Amount {
	minorUnit := money.One
	for range currency.GetDecimals() {
		minorUnit = minorUnit.MulRatio(1, 10)
	}
	return money.Max(minorUnit, expectedAmount.MulRatio(1, max(int64(period.until-period.from), 28)))
}

// mergeServicePeriods merges the overlapping invoice lines that cover the same component (fee or usage). It skips
// one-off lines.
func mergeServicePeriods(invoiceLines []billing.RevenueLine) (periods []servicePeriod) {
	for i := range invoiceLines {
		invoiceLine := &invoiceLines[i]
		if invoiceLine.Type == billing.LineTypeOneOff {
			continue
		}
		mergedPeriod := servicePeriod{
			from:          invoiceLine.From,
			until:         invoiceLine.Until,
			billedAmount:  invoiceLine.Billed,
			coversFee:     invoiceLine.Type != billing.LineTypeUsage,
			coversUsage:   invoiceLine.Type != billing.LineTypeFee,
			isUnconverted: invoiceLine.IsUnconverted,
		}
		periods = slices.DeleteFunc(periods, func(period servicePeriod) bool {
			isSameKind := period.coversFee && mergedPeriod.coversFee ||
				period.coversUsage && mergedPeriod.coversUsage
			if !isSameKind ||
				period.until <= invoiceLine.From {
				return false
			}
			mergedPeriod = servicePeriod{
				from:          min(period.from, mergedPeriod.from),
				until:         max(period.until, mergedPeriod.until),
				billedAmount:  mergedPeriod.billedAmount.Add(period.billedAmount),
				coversFee:     period.coversFee || mergedPeriod.coversFee,
				coversUsage:   period.coversUsage || mergedPeriod.coversUsage,
				isUnconverted: period.isUnconverted || mergedPeriod.isUnconverted,
			}
			return true
		})
		periods = append(periods, mergedPeriod)
	}
	return periods
}
