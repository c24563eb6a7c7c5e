package margin

import (
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// maxProjectionMonths limits both the paid lifetime of a converted customer and the free lifetime of a signup.
const maxProjectionMonths = 36

// ConversionFigures holds the conversion metrics of a set of signups.
type ConversionFigures struct {
	SignupCount          int            `json:"signups"`
	ConvertedCount       int            `json:"converted"`
	ConversionRate       report.Share   `json:"conversion_rate"`
	ConversionRate30Days report.Share   `json:"conversion_30d"`
	ConversionRate60Days report.Share   `json:"conversion_60d"`
	ConversionRate90Days report.Share   `json:"conversion_90d"`
	FreeCOGS             money.Optional `json:"free_cogs"`
	CostPerConversion    money.Optional `json:"cost_per_conversion"`
	ConvertedMargin      money.Optional `json:"converted_margin"`
	Payback              money.Optional `json:"payback"`
}

// CohortRow holds the conversion metrics of the signups of one month.
type CohortRow struct {
	Cohort calendar.Month `json:"cohort"`
	ConversionFigures
}

// FreeTierSummary holds the profitability metrics of the free tier.
type FreeTierSummary struct {
	ConversionFigures
	LTV                money.Optional `json:"ltv"`
	LTVCustomerCount   int            `json:"ltv_customers" label:"Customers behind it"`
	MarginPerPaidMonth money.Optional `json:"margin_per_paid_month"`
	ExpectedPaidMonths report.Number  `json:"expected_paid_months"`
	LifetimeFreeCOGS   money.Optional `json:"lifetime_free_cogs"`
	NetPerSignup       money.Optional `json:"net_per_signup"`
	BreakEvenRate      report.Share   `json:"break_even_rate"`
	OtherFreeCOGS      money.Optional `json:"earlier_free_cogs"`
}

// FreeTierReport lists signups by cohort.
type FreeTierReport = report.Report[FreeTierSummary, CohortRow]

func (c *cohortAccumulator) getConversionFigures() ConversionFigures {
	getWindowRate := func(windowIndex int) report.Share {
		return report.ComputeCountShare(c.convertedCountByWindow[windowIndex], c.observedCountByWindow[windowIndex])
	}
	isFreePriced := c.freeTotals.Cost.IsKnown()
	isPaidPriced := c.paidTotals.Cost.IsKnown()
	costPerConversion := money.DivideOptional(c.freeTotals.COGS, int64(c.convertedCount))
	return ConversionFigures{
		SignupCount:          c.signupCount,
		ConvertedCount:       c.convertedCount,
		ConversionRate:       report.ComputeCountShare(c.convertedCount, c.signupCount),
		ConversionRate30Days: getWindowRate(0),
		ConversionRate60Days: getWindowRate(1),
		ConversionRate90Days: getWindowRate(2),
		FreeCOGS:             c.freeTotals.Cost.DeriveTotal(c.freeTotals.COGS),
		CostPerConversion:    money.NewOptionalIf(isFreePriced && costPerConversion.Known, costPerConversion.Amount),
		ConvertedMargin:      money.NewOptionalIf(isPaidPriced, c.paidTotals.GetMargin()),
		Payback: money.NewOptionalIf(
			isFreePriced && isPaidPriced,
			c.paidTotals.GetMargin().Sub(c.freeTotals.COGS),
		),
	}
}

// BuildFreeTierReport reports the cost of signups and the margin of those that convert.
func BuildFreeTierReport(snapshot *ledger.Snapshot, filter analytics.Filter) (*FreeTierReport, error) {
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	firstMonth := scope.FirstDay.GetMonth()
	cohorts := make([]cohortAccumulator, max(0, scope.LastDay.GetMonth()-firstMonth+1))
	cohortsByWorker := make([][]cohortAccumulator, ledger.GetWorkerCount())
	nonSignupTotalsByWorker := make([]analytics.MarginTotals, ledger.GetWorkerCount())
	ledger.ForEachAccountBatch(scope.Accounts, func(workerIndex, _ int, accountBatch []*ledger.Account) {
		if cohortsByWorker[workerIndex] == nil {
			cohortsByWorker[workerIndex] = make([]cohortAccumulator, len(cohorts))
		}
		var batchTotals analytics.MarginTotals
		for _, account := range accountBatch {
			if signup, ok := findSignup(scope, account); ok {
				cohortsByWorker[workerIndex][signup.firstDay.GetMonth()-firstMonth].addSignup(scope, &signup)
				continue
			}
			for i := range account.RestatedEntries {
				if entry := &account.RestatedEntries[i]; scope.CoversEntry(entry) && entry.IsFree() {
					batchTotals.AddEntry(entry)
				}
			}
		}
		nonSignupTotalsByWorker[workerIndex].MergeTotals(&batchTotals)
	})
	result := &FreeTierReport{Notices: scope.BuildMarginNotices()}
	var total cohortAccumulator
	for i := range cohorts {
		for _, workerCohorts := range cohortsByWorker {
			if workerCohorts != nil {
				cohorts[i].mergeTotals(&workerCohorts[i])
			}
		}
		total.mergeTotals(&cohorts[i])
		if cohorts[i].signupCount > 0 {
			result.Rows = append(result.Rows, CohortRow{
				Cohort:            firstMonth + calendar.Month(i),
				ConversionFigures: cohorts[i].getConversionFigures(),
			})
		}
	}
	result.Summary = total.buildSummary(estimateLifetimeFreeCOGS(scope, cohorts))
	var nonSignupTotals analytics.MarginTotals
	for i := range nonSignupTotalsByWorker {
		nonSignupTotals.MergeTotals(&nonSignupTotalsByWorker[i])
	}
	result.Summary.OtherFreeCOGS = nonSignupTotals.GetMarginFigures().COGS
	if !slices.ContainsFunc(scope.Config.PlanSet.Source.Plans, func(plan pricing.Plan) bool {
		return plan.IsFree() || plan.TrialDays > 0
	}) {
		result.Notices = append(result.Notices, report.Notice{
			Code: "no_free_plan",
			Link: "/settings/plans",
			Text: "No plan is free. A free plan is one with no fee and no usage price. Mark it as the default, and it holds everyone without a subscription.",
		})
	}
	return result, result.ApplyPaging(filter.Paging, "")
}

func (c *cohortAccumulator) buildSummary(lifetimeCost money.Optional) FreeTierSummary {
	if !c.freeTotals.Cost.IsKnown() {
		lifetimeCost = money.Optional{}
	}
	summary := FreeTierSummary{
		ConversionFigures: c.getConversionFigures(), LTVCustomerCount: c.payerCount, LifetimeFreeCOGS: lifetimeCost,
		BreakEvenRate: report.UndefinedShare, ExpectedPaidMonths: report.Number(report.UndefinedShare),
	}
	if !c.paidMonths.IsPositive() || !c.paidTotals.Cost.IsKnown() {
		return summary
	}
	expectedMonths := money.NewFromInt(maxProjectionMonths)
	if c.churnedCount > 0 {
		expectedMonths = money.Min(expectedMonths, c.paidMonths.MulRatio(1, int64(c.churnedCount)))
	}
	marginPerMonth := c.paidTotals.GetMargin().Div(c.paidMonths)
	summary.MarginPerPaidMonth = money.NewOptional(marginPerMonth.Round(12))
	summary.ExpectedPaidMonths = report.Number(expectedMonths.ToFloat64())
	summary.LTV = money.NewOptional(marginPerMonth.Mul(expectedMonths).Round(12))
	if lifetimeCost.Known {
		summary.NetPerSignup = money.NewOptional(
			summary.LTV.Amount.MulRatio(int64(c.convertedCount), int64(c.signupCount)).Sub(lifetimeCost.Amount),
		)
		if summary.LTV.Amount.IsPositive() { // With LTV <= 0, no conversion rate breaks even.
			summary.BreakEvenRate = report.ComputeShare(lifetimeCost.Amount, summary.LTV.Amount)
		}
	}
	return summary
}

// estimateLifetimeFreeCOGS sums free COGS per signup for each cohort age observed in a complete month. It extrapolates
// the last value with the decay ratio observed between consecutive full months of the same cohorts. Without two such
// months, the ratio is 1.
func estimateLifetimeFreeCOGS(scope *analytics.Scope, cohorts []cohortAccumulator) money.Optional {
	isMonthObserved := func(cohortIndex, ageMonths int) bool {
		month := scope.FirstDay.GetMonth() + calendar.Month(cohortIndex+ageMonths)
		// The signup month may start before the data, because no signup precedes the first day of data.
		return scope.HasUsageIn(month) && (month+1).GetFirstDay() <= scope.GetObservedEnd()
	}
	var lifetimeCost, costPerSignup, previousMonthCost, currentMonthCost money.Amount
	ageMonths := 0
	for ; ageMonths < maxProjectionMonths; ageMonths++ {
		var cost money.Amount
		var signupCount int64
		for i := range cohorts {
			if cohort := &cohorts[i]; isMonthObserved(i, ageMonths) {
				cost = cost.Add(cohort.freeCOGSByAge[ageMonths])
				signupCount += int64(cohort.signupCount)
				if ageMonths >= 2 {
					previousMonthCost = previousMonthCost.Add(cohort.freeCOGSByAge[ageMonths-1])
					currentMonthCost = currentMonthCost.Add(cohort.freeCOGSByAge[ageMonths])
				}
			}
		}
		if signupCount == 0 {
			break
		}
		costPerSignup = cost.MulRatio(1, signupCount)
		lifetimeCost = lifetimeCost.Add(costPerSignup)
	}
	if ageMonths == 0 {
		return money.Optional{}
	}
	decayRatio := money.One
	if currentMonthCost.Less(previousMonthCost) {
		decayRatio = currentMonthCost.Div(previousMonthCost)
	}
	for ; ageMonths < maxProjectionMonths; ageMonths++ {
		costPerSignup = costPerSignup.Mul(decayRatio)
		lifetimeCost = lifetimeCost.Add(costPerSignup)
	}
	return money.NewOptional(lifetimeCost.Round(12))
}
