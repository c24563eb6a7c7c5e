package variance

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/overview"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

// MarginDelta is a change in revenue, COGS and margin.
type MarginDelta struct {
	Revenue money.Optional `json:"revenue_effect"`
	COGS    money.Optional `json:"cogs_effect"`
	Margin  money.Optional `json:"margin_effect"`
}

// computeMarginDelta returns current minus previous. A change is unknown if either of its operands is.
func computeMarginDelta(previous, current *analytics.MarginTotals) MarginDelta {
	revenue := current.GetRevenue().Sub(previous.GetRevenue())
	cogs := current.Cost.Derive(current.COGS).Sub(previous.Cost.Derive(previous.COGS))
	return newMarginDelta(revenue, cogs)
}

func newMarginDelta(revenue, cogs money.Optional) MarginDelta {
	return MarginDelta{Revenue: revenue, COGS: cogs, Margin: revenue.Sub(cogs)}
}

// derivePart wraps one part of the delta. Each of its amounts is unknown if the whole is.
func (d *MarginDelta) derivePart(part revenueAndCOGS) MarginDelta {
	revenue := money.NewOptionalIf(d.Revenue.Known, part.revenue)
	return newMarginDelta(revenue, money.NewOptionalIf(d.COGS.Known, part.cogs))
}

// StepRow is the contribution of one cause to the margin change.
type StepRow struct {
	StepKey string `json:"step"`
	MarginDelta
	MarginPoints report.Number `json:"margin_points"`
}

// CustomerDelta is the contribution of one customer to the margin change.
type CustomerDelta struct {
	CustomerID   string         `json:"customer_id"`
	MarginBefore money.Optional `json:"margin_before"`
	MarginAfter  money.Optional `json:"margin_after"`
	MarginDelta
	MainStep string `json:"main_step"`
}

// BridgeSummary holds the figures of both periods and their difference.
type BridgeSummary struct {
	Previous overview.PeriodMargins `json:"previous"`
	Current  overview.PeriodMargins `json:"current"`
	MarginDelta
	MarginPoints report.Number `json:"margin_points"`
}

// Reports of the margin change by cause and by customer.
type (
	StepsReport          = report.Report[BridgeSummary, StepRow]
	CustomerDeltasReport = report.Report[BridgeSummary, CustomerDelta]
)

// Bridge is the margin change between two periods. The rows of each report sum to it exactly and are not paged.
// CustomerDeltas is sorted by descending absolute change.
type Bridge struct {
	Steps          *StepsReport
	CustomerDeltas *CustomerDeltasReport
}

// bridgeAccumulator holds one worker's accountDecomposer and the totals of its accounts.
type bridgeAccumulator struct {
	accountDecomposer
	stepTotals                    stepDeltas
	previousTotals, currentTotals analytics.MarginTotals
}

// BuildBridge builds the bridge from comparisonRange to the filter's period.
func BuildBridge(snapshot *ledger.Snapshot, filter analytics.Filter, comparisonRange ComparisonRange) (*Bridge, error) {
	previousPeriod, currentPeriod, err := resolvePeriods(snapshot, filter, comparisonRange)
	if err != nil {
		return nil, err
	}
	reference := newReferenceRates(previousPeriod, currentPeriod)
	accumulators := make([]bridgeAccumulator, ledger.GetWorkerCount())
	for i := range accumulators {
		accumulators[i].referenceRates = reference
	}
	customerDeltas := analytics.MapAccounts(
		currentPeriod.Scope,
		func(workerIndex int, account *ledger.Account, customerDelta *CustomerDelta) bool {
			return accumulators[workerIndex].addAccount(account, customerDelta)
		},
	)
	combined := &accumulators[0]
	for i := range accumulators[1:] {
		accumulator := &accumulators[i+1]
		combined.previousTotals.MergeTotals(&accumulator.previousTotals)
		combined.currentTotals.MergeTotals(&accumulator.currentTotals)
		for stepIndex, delta := range accumulator.stepTotals {
			combined.stepTotals.addDelta(bridgeStep(stepIndex), delta)
		}
	}
	summary := BridgeSummary{
		Previous: overview.PeriodMargins{
			From:          previousPeriod.firstMonth,
			To:            previousPeriod.lastMonth,
			MarginFigures: combined.previousTotals.GetMarginFigures(),
		},
		Current: overview.PeriodMargins{
			From:          currentPeriod.firstMonth,
			To:            currentPeriod.lastMonth,
			MarginFigures: combined.currentTotals.GetMarginFigures(),
		},
	}
	previousFigures := revenueAndCOGS{
		revenue: combined.previousTotals.Revenue.Amount,
		cogs:    combined.previousTotals.COGS,
	}
	currentFigures := revenueAndCOGS{revenue: combined.currentTotals.Revenue.Amount, cogs: combined.currentTotals.COGS}
	summary.MarginDelta = computeMarginDelta(&combined.previousTotals, &combined.currentTotals)
	summary.MarginPoints = convertToPoints(computeMarginRate(previousFigures), computeMarginRate(currentFigures))
	if !summary.Margin.Known {
		summary.MarginPoints = report.Number(report.UndefinedShare)
	}
	combined.stepTotals.reallocateRoundingErrors(previousFigures, currentFigures)
	sortCustomerDeltas(customerDeltas)
	notices := append(
		buildPeriodNotices(previousPeriod, currentPeriod),
		buildTopCustomersNotices(snapshot, customerDeltas)...)
	return &Bridge{
		Steps: &StepsReport{
			Summary: summary,
			Rows:    buildStepRows(&combined.stepTotals, previousFigures, currentFigures, &summary),
			Notices: notices,
		},
		CustomerDeltas: &CustomerDeltasReport{Summary: summary, Rows: customerDeltas, Notices: notices},
	}, nil
}

func (a *bridgeAccumulator) addAccount(account *ledger.Account, customerDelta *CustomerDelta) (hasChanged bool) {
	a.decomposeAccount(account)
	for stepIndex, delta := range a.deltas {
		a.stepTotals.addDelta(bridgeStep(stepIndex), delta)
	}
	a.previousTotals.MergeTotals(&a.previous.reportedTotals)
	a.currentTotals.MergeTotals(&a.current.reportedTotals)
	accountDelta := a.current.getReportedFigures().subtractAmounts(a.previous.getReportedFigures())
	previous := a.previous.reportedTotals.GetMarginFigures()
	current := a.current.reportedTotals.GetMarginFigures()
	*customerDelta = CustomerDelta{
		CustomerID:   account.GetKey(),
		MarginBefore: previous.Margin,
		MarginAfter:  current.Margin,
		MarginDelta:  computeMarginDelta(&a.previous.reportedTotals, &a.current.reportedTotals),
		MainStep:     stepKeys[a.deltas.findLargestStep(revenueAndCOGS.getMargin)],
	}
	return accountDelta != revenueAndCOGS{}
}

// computeMarginRate returns the margin rate in units of 10⁻¹⁰ percentage points. Rounding to an integer makes the
// steps' points sum exactly.
func computeMarginRate(figures revenueAndCOGS) float64 {
	return math.Round(float64(report.ComputeShare(figures.getMargin(), figures.revenue)) * 1e12)
}

func convertToPoints(fromRate, toRate float64) report.Number {
	return report.Number((toRate - fromRate) / 1e10)
}

// buildStepRows returns one row per step, with the change in margin rate after applying the preceding steps.
func buildStepRows(
	deltas *stepDeltas,
	previousFigures, currentFigures revenueAndCOGS,
	summary *BridgeSummary,
) (rows []StepRow) {
	cumulativeFigures := previousFigures
	rate := computeMarginRate(previousFigures)
	if math.IsNaN(float64(summary.MarginPoints)) {
		rate = math.NaN()
	}
	epsilon := money.Min(previousFigures.revenue.Abs(), currentFigures.revenue.Abs()).MulRatio(1, 1e6)
	for stepIndex, delta := range deltas {
		cumulativeFigures = cumulativeFigures.addAmounts(delta)
		if delta == (revenueAndCOGS{}) && bridgeStep(stepIndex) == restatementStep {
			continue
		}
		nextRate := computeMarginRate(cumulativeFigures)
		// The rate is undefined while revenue is near 0, so keep the previous rate until a later step adds revenue.
		if math.IsNaN(rate) || !epsilon.Less(cumulativeFigures.revenue.Abs()) {
			nextRate = rate
		}
		rows = append(rows, StepRow{
			StepKey:      stepKeys[stepIndex],
			MarginDelta:  summary.derivePart(delta),
			MarginPoints: convertToPoints(rate, nextRate),
		})
		rate = nextRate
	}
	return rows
}

// sortCustomerDeltas sorts small keys and then copies each row into place, which is faster than sorting the rows.
func sortCustomerDeltas(customerDeltas []CustomerDelta) {
	type sortKey struct {
		magnitude money.Amount
		row       *CustomerDelta
	}
	originalRows := slices.Clone(customerDeltas)
	keys := make([]sortKey, len(customerDeltas))
	for i := range originalRows {
		customerDelta := &originalRows[i]
		keys[i] = sortKey{magnitude: customerDelta.Margin.Amount.Abs(), row: customerDelta}
		if !customerDelta.Margin.Known {
			keys[i].magnitude = customerDelta.COGS.Amount.Abs()
		}
	}
	slices.SortFunc(keys, func(a, b sortKey) int {
		if a.magnitude == b.magnitude {
			return strings.Compare(a.row.CustomerID, b.row.CustomerID)
		}
		return b.magnitude.Cmp(a.magnitude)
	})
	for i, key := range keys {
		customerDeltas[i] = *key.row
	}
}

func buildTopCustomersNotices(snapshot *ledger.Snapshot, customerDeltas []CustomerDelta) []report.Notice {
	var labels []string
	for _, customerDelta := range customerDeltas {
		account := snapshot.FindAccount(customerDelta.CustomerID)
		if account != nil && account.IsCustomer() && !customerDelta.Margin.Amount.IsZero() {
			labels = append(
				labels,
				fmt.Sprintf(
					"%s (%s)",
					account.GetLabel(),
					snapshot.Config.Currency.FormatSigned(customerDelta.Margin.Amount),
				),
			)
			if len(labels) == 3 {
				break
			}
		}
	}
	if labels == nil {
		return nil
	}
	return []report.Notice{
		{Code: "movers", Text: "The customers that moved the margin most: " + strings.Join(labels, ", ") + "."},
	}
}
