package simulate

import (
	"math"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/levers"
	"tokenmargin/analytics/margin"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usererror"
)

// Row holds one customer's baseline and scenario results.
type Row struct {
	CustomerID      string         `json:"customer_id"`
	Name            string         `json:"name"`
	Plan            string         `json:"plan"`
	NewPlan         string         `json:"new_plan"`
	BaselineRevenue money.Optional `json:"baseline_revenue"`
	BaselineCOGS    money.Optional `json:"baseline_cogs"`
	Revenue         money.Optional `json:"revenue"`
	COGS            money.Optional `json:"cogs"`
	// BillChange is the change in the customer's bill, before assumed churn.
	BillChange   money.Amount   `json:"bill_change"`
	MarginChange money.Optional `json:"margin_change"`
	PaysMore     bool           `json:"pays_more"`
	IsLimited    bool           `json:"limited"`
	// isBaselineUnprofitable and isUnprofitable use the same definition as the other reports.
	isBaselineUnprofitable, isUnprofitable bool
}

func (r *Row) setAmounts(baselineTotals, scenarioTotals *analytics.MarginTotals) {
	baseline := baselineTotals.GetMarginFigures()
	scenario := baseline
	if scenarioTotals != baselineTotals {
		scenario = scenarioTotals.GetMarginFigures()
	}
	r.BaselineRevenue = baseline.Revenue
	r.BaselineCOGS = baseline.COGS
	r.Revenue = scenario.Revenue
	r.COGS = scenario.COGS
	r.MarginChange = computeMarginChange(baselineTotals, scenarioTotals)
	r.isBaselineUnprofitable = baselineTotals.IsUnprofitable()
	r.isUnprofitable = scenarioTotals.IsUnprofitable()
}

// computeMarginChange is unknown only if a cost is. A scenario cannot change the terms of a plan whose revenue is
// unknown, so that revenue cancels out.
func computeMarginChange(baseline, scenario *analytics.MarginTotals) money.Optional {
	return scenario.Cost.Derive(scenario.GetMargin()).Sub(baseline.Cost.Derive(baseline.GetMargin()))
}

// IsAffected reports whether the customer pays more or hits a limit.
func (r *Row) IsAffected() bool { return r.PaysMore || r.IsLimited }

// Outcome holds baseline and scenario revenue, COGS and margin.
type Outcome struct {
	BaselineRevenue    money.Optional `json:"baseline_revenue"`
	BaselineCOGS       money.Optional `json:"baseline_cogs"`
	BaselineMargin     money.Optional `json:"baseline_margin"`
	BaselineMarginRate report.Share   `json:"baseline_margin_rate" label:"Margin rate today"`
	Revenue            money.Optional `json:"revenue"`
	COGS               money.Optional `json:"cogs"`
	Margin             money.Optional `json:"margin"`
	MarginRate         report.Share   `json:"margin_rate"`
	MarginChange       money.Optional `json:"margin_change"`
}

func buildOutcome(totals *[2]planTotals) Outcome {
	baseline := totals[baselineIndex].GetMarginFigures()
	scenario := totals[scenarioIndex].GetMarginFigures()
	return Outcome{
		BaselineRevenue:    baseline.Revenue,
		BaselineCOGS:       baseline.COGS,
		BaselineMargin:     baseline.Margin,
		BaselineMarginRate: baseline.MarginRate,
		Revenue:            scenario.Revenue,
		COGS:               scenario.COGS,
		Margin:             scenario.Margin,
		MarginRate:         scenario.MarginRate,
		MarginChange: computeMarginChange(
			&totals[baselineIndex].MarginTotals,
			&totals[scenarioIndex].MarginTotals,
		),
	}
}

// PlanOutcome holds one plan's customer counts and Outcome, in the baseline and in the scenario.
type PlanOutcome struct {
	Plan                  string `json:"plan"`
	BaselineCustomerCount int    `json:"baseline_customers" label:"Customers today"`
	CustomerCount         int    `json:"customers"`
	Outcome
}

// BridgeStep is one component of the margin change. The steps sum exactly to MarginChange.
type BridgeStep struct {
	Name   string         `json:"name"`
	Amount money.Optional `json:"amount"`
}

const providerCostStep = "Provider cost"

// LeverOutcome is the effect of a scenario's levers without its other changes.
type LeverOutcome struct {
	// Steps equals the lever steps of the levers report.
	Steps []levers.Step `json:"steps"`
	// MarginChange is the effect of the levers alone, net of reduced usage charges. NonLeverChange is the additional
	// effect of the rest of the scenario.
	MarginChange   money.Optional `json:"margin_change"`
	NonLeverChange money.Optional `json:"further_change"`
}

// Summary holds a scenario's results for the whole period.
type Summary struct {
	Outcome
	CustomerCount             int                  `json:"customers"`
	PayingMoreCount           int                  `json:"customers_paying_more"`
	LimitedCount              int                  `json:"customers_limited"`
	AffectedCount             int                  `json:"customers_affected"`
	BaselineUnprofitableCount report.OptionalCount `json:"baseline_unprofitable" label:"Customers at a loss today"`
	UnprofitableCount         report.OptionalCount `json:"unprofitable"`
	BreakEvenChurn            report.Share         `json:"break_even_churn"`
	BreakEvenConversions      report.Number        `json:"break_even_conversions"`
	ConversionCount           int                  `json:"conversions" label:"Conversions in the period"`
	BaselineBillVariation     report.Share         `json:"baseline_bill_variation" label:"Bill variation today"`
	BillVariation             report.Share         `json:"bill_variation"`
	Plans                     []PlanOutcome        `json:"plans"`
	Bridge                    []BridgeStep         `json:"bridge"`
	// Levers is nil if the scenario has no levers.
	Levers *LeverOutcome `json:"levers,omitempty"`
}

// Result is a scenario's report, with a row for each customer.
type Result struct {
	report.Report[Summary, Row]
	// allRows holds every row, before filtering and paging.
	allRows []Row
}

// OnlyAffected is the value of Filter.By that restricts the rows to affected customers.
const OnlyAffected = "affected"

func (r *scenarioReplay) billAllAccounts() (accumulator *resultAccumulator, rows []Row) {
	accumulators := make([]resultAccumulator, ledger.GetWorkerCount())
	for i := range accumulators {
		accumulators[i] = resultAccumulator{scenarioReplay: r, totalsByPlan: map[string]*[2]planTotals{}}
	}
	rows = analytics.MapAccounts(r.scope, func(workerIndex int, account *ledger.Account, row *Row) bool {
		return accumulators[workerIndex].addAccount(account, row) && account.IsCustomer()
	})
	for i := range accumulators[1:] {
		accumulators[0].mergeAccumulator(&accumulators[i+1])
	}
	return &accumulators[0], rows
}

func (r *scenarioReplay) buildResult() (*Result, error) {
	scope := r.scope
	if scope.GroupBy != "" && scope.GroupBy != OnlyAffected {
		return nil, usererror.Newf("by is %q; a scenario takes only %s", scope.GroupBy, OnlyAffected)
	}
	accumulator, allRows := r.billAllAccounts()
	result := &Result{allRows: allRows}
	result.Currency = scope.Config.Currency
	summary := &result.Summary
	*summary = accumulator.buildSummary()
	for i := range result.allRows {
		row := &result.allRows[i]
		summary.countCustomer(row)
		if scope.GroupBy == OnlyAffected && row.IsAffected() {
			result.Rows = append(result.Rows, *row)
		}
	}
	summary.BaselineUnprofitableCount = report.NewOptionalCount(
		summary.BaselineMargin.Known,
		int(summary.BaselineUnprofitableCount),
	)
	summary.UnprofitableCount = report.NewOptionalCount(summary.Margin.Known, int(summary.UnprofitableCount))
	if scope.GroupBy == "" {
		result.Rows = result.allRows
	}
	summary.ConversionCount = margin.CountConversions(scope)
	if accumulator.affectsFreeUsage {
		if err := summary.setBreakEvenConversions(scope, accumulator.freeGain); err != nil {
			return nil, err
		}
	}
	result.Notices = r.buildNotices()
	return result, result.ApplyPaging(scope.Paging, "-margin_change")
}

func (a *resultAccumulator) buildSummary() Summary {
	summary := Summary{
		BreakEvenChurn:       report.UndefinedShare,
		BreakEvenConversions: report.Number(report.UndefinedShare),
		Plans:                []PlanOutcome{},
		BaselineBillVariation: report.ComputeShare(
			a.variations[baselineIndex].totalChange,
			a.variations[baselineIndex].totalBilled,
		),
		BillVariation: report.ComputeShare(
			a.variations[scenarioIndex].totalChange,
			a.variations[scenarioIndex].totalBilled,
		),
	}
	var overallTotals [2]planTotals
	pseudoPlans := []string{pricing.NoPlan, pricing.UnattributedPlan, pricing.InternalPlan, pricing.UnreconciledPlan}
	for _, name := range slices.Concat(a.planSet.ListNames(), pseudoPlans) {
		if totals := a.totalsByPlan[name]; totals != nil {
			overallTotals[baselineIndex].mergePlanTotals(&totals[baselineIndex])
			overallTotals[scenarioIndex].mergePlanTotals(&totals[scenarioIndex])
			summary.Plans = append(summary.Plans, PlanOutcome{
				Plan:                  name,
				BaselineCustomerCount: totals[baselineIndex].customerCount,
				CustomerCount:         totals[scenarioIndex].customerCount,
				Outcome:               buildOutcome(totals),
			})
		}
	}
	summary.Outcome = buildOutcome(&overallTotals)
	deriveFromCost := func(amount money.Amount) money.Optional {
		return money.NewOptionalIf(summary.MarginChange.Known, amount)
	}
	gainBeforeChurn := money.NewOptional(a.paidGain.Add(a.freeGain))
	summary.Bridge = []BridgeStep{
		{Name: "Fees", Amount: money.NewOptional(a.feeChange)},
		{Name: "Usage charges", Amount: money.NewOptional(a.usageChargeChange)},
		{Name: "Limits and guards", Amount: deriveFromCost(a.restrictionSaving)},
		{Name: providerCostStep, Amount: deriveFromCost(a.providerCostSaving)},
		{Name: "Assumed churn", Amount: summary.MarginChange.Sub(gainBeforeChurn)},
	}
	if a.scope.Config.Costs.PaymentFees != nil {
		summary.Bridge = slices.Insert(summary.Bridge, len(summary.Bridge)-1, BridgeStep{
			Name:   "Payment fees",
			Amount: money.NewOptional(a.paymentFeeSaving),
		})
	}
	switch {
	case a.marginAtRisk.IsZero() || !summary.MarginChange.Known:
	case !a.paidGain.IsPositive():
		summary.BreakEvenChurn = 0
	case a.paidGain.Less(a.marginAtRisk):
		summary.BreakEvenChurn = report.ComputeShare(a.paidGain, a.marginAtRisk)
	default: // The gain exceeds the margin at risk, even at 100% churn.
		summary.BreakEvenChurn = 1
	}
	return summary
}

func (s *Summary) countCustomer(row *Row) {
	convertToInt := func(condition bool) int {
		if condition {
			return 1
		}
		return 0
	}
	s.CustomerCount++
	s.PayingMoreCount += convertToInt(row.PaysMore)
	s.LimitedCount += convertToInt(row.IsLimited)
	s.AffectedCount += convertToInt(row.IsAffected())
	s.BaselineUnprofitableCount += report.OptionalCount(convertToInt(row.isBaselineUnprofitable))
	s.UnprofitableCount += report.OptionalCount(convertToInt(row.isUnprofitable))
}

// setBreakEvenConversions divides marginGain on free plans by the lifetime value of a conversion. Without this
// comparison, reducing the free tier would always appear profitable.
func (s *Summary) setBreakEvenConversions(scope *analytics.Scope, marginGain money.Amount) error {
	freeTierReport, err := margin.BuildFreeTierReport(scope.Snapshot, analytics.Filter{Until: scope.Until})
	if err != nil {
		return err
	}
	if freeTierReport.Summary.LTV.Amount.IsPositive() {
		s.BreakEvenConversions = report.Number(
			report.ComputeShare(money.Max(marginGain, money.Zero), freeTierReport.Summary.LTV.Amount),
		)
	}
	return nil
}

// BuildWhaleCurves returns the cumulative margin curves of paying customers for the baseline and the scenario.
func (r *Result) BuildWhaleCurves() (baselineCurve, scenarioCurve margin.WhaleCurve) {
	var baselineMargins, scenarioMargins []money.Amount
	for i := range r.allRows {
		row := &r.allRows[i]
		if row.MarginChange.Known &&
			(row.BaselineRevenue.Amount.IsPositive() || row.Revenue.Amount.IsPositive()) {
			baselineMargins = append(baselineMargins, row.BaselineRevenue.Amount.Sub(row.BaselineCOGS.Amount))
			scenarioMargins = append(scenarioMargins, row.Revenue.Amount.Sub(row.COGS.Amount))
		}
	}
	return margin.NewWhaleCurve(baselineMargins), margin.NewWhaleCurve(scenarioMargins)
}

// BillChangeBucket counts the customers whose relative bill change is in one range.
type BillChangeBucket struct {
	Label         string
	CustomerCount int
	// Direction is -1 for a decrease, 0 for no change and 1 for an increase.
	Direction int
}

// BuildBillChangeHistogram buckets the relative bill changes of customers that pay in the baseline or the scenario.
func (r *Result) BuildBillChangeHistogram() []BillChangeBucket {
	buckets := []BillChangeBucket{
		{Label: "Over 25% less", Direction: -1},
		{Label: "10–25% less", Direction: -1},
		{Label: "Up to 10% less", Direction: -1},
		{Label: "The same", Direction: 0},
		{Label: "Up to 10% more", Direction: 1},
		{Label: "10–25% more", Direction: 1},
		{Label: "25–50% more", Direction: 1},
		{Label: "50–100% more", Direction: 1},
		{Label: "Over double", Direction: 1},
		{Label: "Start to pay", Direction: 1},
	}
	upperBounds := []float64{
		-0.250000001,
		-0.100000001,
		-1e-12,
		1e-12,
		0.100000001,
		0.250000001,
		0.500000001,
		1.000000001,
		math.MaxFloat64,
		math.Inf(1),
	}
	for i := range r.allRows {
		if row := &r.allRows[i]; row.BaselineRevenue.Amount.IsPositive() || row.BillChange.IsPositive() {
			bucketIndex, _ := slices.BinarySearch(
				upperBounds,
				row.BillChange.ToFloat64()/row.BaselineRevenue.Amount.ToFloat64(),
			)
			buckets[bucketIndex].CustomerCount++
		}
	}
	return buckets
}
