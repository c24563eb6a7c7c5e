package hosting

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

// Summary separates assumptions, measurements and derived results. Amounts are for the whole period; rates are per
// million tokens.
type Summary struct {
	Assumptions Setup `json:"assumed"`

	PeriodHours    int64          `json:"period_hours"`
	IdleHours      int64          `json:"idle_hours"`
	TokenCount     int64          `json:"hourly_tokens"`
	PeakHourTokens int64          `json:"peak_hour_tokens"`
	MonthlyTokens  report.Number  `json:"monthly_tokens"`
	APICost        money.Optional `json:"api_only_cost"`
	APIRate        money.Optional `json:"api_rate"`

	// PeakSizing uses the GPU count that the busiest hour requires.
	PeakSizing          Sizing         `json:"peak"`
	FullUtilisationRate money.Optional `json:"own_rate_when_full"`
	SelfHostedRate      money.Optional `json:"own_rate"`
	BreakEvenVolume     report.Number  `json:"break_even_volume"`
	// SelectedSizing uses Setup.GPUCount or, if that is 0, OptimalGPUCount.
	SelectedSizing  Sizing         `json:"split"`
	OptimalGPUCount int64          `json:"best_gpus"`
	MonthlySaving   money.Optional `json:"hosting_saving_a_month"`
}

// HourRow is one hour of the period.
type HourRow struct {
	// Hour is the start time in the workspace's time zone, in RFC 3339 format.
	Hour       string         `json:"hour"`
	TokenCount int64          `json:"tokens"`
	GPULoad    report.Number  `json:"gpu_load"`
	Cost       money.Optional `json:"api_only_cost"`
	Start      time.Time      `json:"-"`
}

// CurveReport lists the cost by GPU count.
type CurveReport = report.Report[Summary, Sizing]

// HoursReport lists the load per hour.
type HoursReport = report.Report[Summary, HourRow]

// Comparison compares self-hosting cost with API cost.
type Comparison struct {
	fleet   *gpuFleet
	zone    *time.Location
	summary Summary
	notices []report.Notice
}

// CompareWithAPI compares the cost of setup with the API cost of the scope's traffic.
func CompareWithAPI(ctx context.Context, scope *analytics.Scope, setup Setup) (*Comparison, error) {
	if err := setup.ValidateNames(scope.Snapshot); err != nil {
		return nil, err
	}
	fleet, err := newFleet(ctx, scope, setup)
	if err != nil {
		return nil, err
	}
	return &Comparison{
		fleet:   fleet,
		zone:    scope.Config.Zone,
		summary: fleet.buildSummary(),
		notices: slices.Concat(fleet.buildNotices(scope.Config.Currency), scope.BuildCostNotices()),
	}, nil
}

var million = money.NewFromInt(1_000_000)

func (f *gpuFleet) buildSummary() Summary {
	hourlyTotals := f.getHourlyTotals()
	summary := Summary{
		Assumptions:     f.Setup,
		PeriodHours:     f.periodHours,
		IdleHours:       f.periodHours - int64(len(f.hours)),
		TokenCount:      hourlyTotals.tokens.ToInt64(),
		APICost:         f.wrapIfPriced(f.getAPICost()),
		PeakSizing:      f.evaluateGPUCount(f.peakGPUCount),
		SelectedSizing:  f.getSelectedSizing(),
		OptimalGPUCount: f.findOptimalSizing().GPUCount,
		MonthlyTokens:   report.Number(hourlyTotals.tokens.ToFloat64() / f.monthCount.ToFloat64()),
		BreakEvenVolume: report.Number(math.NaN()),
	}
	if len(f.hours) == 0 {
		return summary
	}
	for i := range f.hours {
		summary.PeakHourTokens = max(summary.PeakHourTokens, f.hours[i].getTotalTokens())
	}
	summary.APIRate = money.NewOptional(hourlyTotals.cost.MulDiv(million, hourlyTotals.tokens))
	summary.FullUtilisationRate = money.NewOptional(
		f.GPUPrice.Mul(million).MulDiv(hourlyTotals.work.Div(hourlyTotals.tokens), f.TokensPerHour),
	)
	summary.MonthlySaving = money.NewOptional(summary.SelectedSizing.Saving.Amount.Div(f.monthCount))
	// A higher rate would overflow money.Amount.
	rentalCost := f.computeRentalCost(f.peakGPUCount)
	if rentalCost.ToFloat64() < 1e13*hourlyTotals.tokens.ToFloat64() {
		summary.SelfHostedRate = money.NewOptional(rentalCost.MulDiv(million, hourlyTotals.tokens))
		savingPerMillion := summary.APIRate.Amount.Sub(summary.SelfHostedRate.Amount)
		if savingPerMillion.IsPositive() {
			summary.BreakEvenVolume = report.Number(f.FixedMonthlyCost.ToFloat64() / savingPerMillion.ToFloat64() * 1e6)
		}
	}
	return summary
}

func (f *gpuFleet) buildNotices(currency money.Currency) (notices []report.Notice) {
	addNotice := func(code, link, format string, args ...any) {
		notices = append(notices, report.Notice{Code: code, Link: link, Text: fmt.Sprintf(format, args...)})
	}
	if f.aggregateTotals.GetTotalTokens() > 0 {
		addNotice(
			"no_hours",
			"/import",
			"%s of cost came as daily sums, which have no hours, so that traffic stays on the API here. To size GPUs for it, import single requests with their timestamp.",
			currency.FormatRounded(f.aggregateTotals.Cost.Priced),
		)
	}
	if f.unpricedTotals.Cost.UnpricedCount > 0 {
		addNotice(
			"unpriced_load",
			"",
			"The load leaves out %s with no price to compare against.",
			report.FormatPlural(f.unpricedTotals.Cost.UnpricedCount, "request"),
		)
	}
	if f.toolFees.IsPositive() {
		addNotice(
			"tool_fees",
			"",
			"%s of tool fees is owed whoever runs the model, and stays in the API cost.",
			currency.FormatRounded(f.toolFees),
		)
	}
	if len(f.hours) == 0 {
		return notices
	}
	if f.FixedMonthlyCost.IsZero() {
		addNotice(
			"no_fixed_cost",
			"",
			"No fixed cost is assumed, so the people who would run the GPUs count for nothing.",
		)
	}
	addNotice(
		"same_quality",
		"",
		"The GPUs' price and speed are assumptions, and so is that your own model does the job as well, in as many tokens.",
	)
	return notices
}

// curveStepCount is the approximate maximum number of rows in a CurveReport.
const curveStepCount = 40

// BuildCurveReport evaluates GPU counts from 0 to peakGPUCount in equal steps, and every count in the summary.
func (c *Comparison) BuildCurveReport() *CurveReport {
	peakGPUCount := c.fleet.peakGPUCount
	gpuCounts := []int64{
		min(1, peakGPUCount),
		peakGPUCount,
		c.summary.OptimalGPUCount,
		c.summary.SelectedSizing.GPUCount,
	}
	for gpuCount := int64(0); gpuCount < peakGPUCount; gpuCount += (peakGPUCount + curveStepCount - 1) / curveStepCount {
		gpuCounts = append(gpuCounts, gpuCount)
	}
	slices.Sort(gpuCounts)
	report := &CurveReport{Summary: c.summary, Notices: c.notices}
	for _, gpuCount := range slices.Compact(gpuCounts) {
		report.Rows = append(report.Rows, c.fleet.evaluateGPUCount(gpuCount))
	}
	return report
}

// BuildHoursReport lists every hour of the period, including idle hours.
func (c *Comparison) BuildHoursReport() *HoursReport {
	fleet := c.fleet
	r := &HoursReport{Summary: c.summary, Notices: c.notices, Rows: make([]HourRow, 0, fleet.periodHours)}
	remainingHours := fleet.hours
	capacity := fleet.getCapacity().ToFloat64()
	for _, window := range fleet.windows {
		for startMicros := window.From; startMicros < window.Until; startMicros += hourMicros {
			row := HourRow{Start: time.UnixMicro(startMicros).In(c.zone), Cost: fleet.wrapIfPriced(money.Zero)}
			row.Hour = row.Start.Format(time.RFC3339)
			for ; len(remainingHours) > 0 && remainingHours[0].startMicros < startMicros+hourMicros; remainingHours = remainingHours[1:] {
				row.TokenCount += remainingHours[0].getTotalTokens()
				row.Cost.Amount = row.Cost.Amount.Add(remainingHours[0].cost)
				row.GPULoad += report.Number(fleet.computeWork(&remainingHours[0]).ToFloat64() / capacity)
			}
			r.Rows = append(r.Rows, row)
		}
	}
	return r
}
