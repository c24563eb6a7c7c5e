package registry

import (
	"cmp"
	"context"
	"net/url"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/abuse"
	"tokenmargin/analytics/accounting"
	"tokenmargin/analytics/calculator"
	"tokenmargin/analytics/cost"
	"tokenmargin/analytics/drivers"
	"tokenmargin/analytics/hosting"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/levers"
	"tokenmargin/analytics/margin"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/simulate"
	"tokenmargin/analytics/tasks"
	"tokenmargin/analytics/variance"
	"tokenmargin/internal/configfile"
)

// These adapters convert a report's options and grouping into a call to its analytics package.

func buildPlansReport(
	_ context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	_ url.Values,
) (report.AnyReport, error) {
	if filter.GroupBy == "month" {
		return margin.BuildPlanMonthsReport(snapshot, filter)
	}
	return margin.BuildPlansReport(snapshot, filter)
}

func explainRequest(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	_ analytics.Filter,
	query url.Values,
) (*cost.RequestExplanation, error) {
	return cost.ExplainRequest(ctx, snapshot, query.Get("id"))
}

func buildReconciliationReport(
	_ context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	query url.Values,
) (*accounting.ReconciliationReport, error) {
	reconciliation, err := accounting.ReconcileBills(snapshot, filter, query.Get("provider"))
	if err != nil {
		return nil, err
	}
	return reconciliation.BuildReport(filter)
}

func buildRestatementsReport(
	_ context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	_ url.Values,
) (report.AnyReport, error) {
	if filter.GroupBy == "customer" {
		return accounting.BuildRestatedCustomersReport(snapshot, filter)
	}
	return accounting.BuildRestatementsReport(snapshot, filter)
}

func buildDriversReport(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	query url.Values,
) (*drivers.Report, error) {
	return drivers.BuildDriversReport(ctx, snapshot, filter, query.Get("explain"))
}

func buildAbuseReport(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	query url.Values,
) (*abuse.Report, error) {
	return abuse.BuildReport(ctx, snapshot, filter, query.Get("finding"))
}

func buildBridgeReport(
	_ context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	query url.Values,
) (report.AnyReport, error) {
	baselinePeriod, err := variance.ParseComparisonRange(query)
	if err != nil {
		return nil, err
	}
	bridge, err := variance.BuildBridge(snapshot, filter, baselinePeriod)
	if err != nil {
		return nil, err
	}
	if filter.GroupBy == "customer" {
		return bridge.CustomerDeltas, bridge.CustomerDeltas.ApplyPaging(filter.Paging, "")
	}
	return bridge.Steps, bridge.Steps.ApplyPaging(filter.Paging, "")
}

func useTaskOptions[R report.AnyReport](
	buildReport func(context.Context, *ledger.Snapshot, analytics.Filter, tasks.Options) (R, error),
) buildFunc[R] {
	return func(ctx context.Context, snapshot *ledger.Snapshot, filter analytics.Filter, query url.Values) (R, error) {
		options, err := tasks.ParseOptions(query)
		if err != nil {
			var zero R
			return zero, err
		}
		return buildReport(ctx, snapshot, filter, options)
	}
}

func buildLeversReport(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	query url.Values,
) (*levers.Report, error) {
	var scenario simulate.Scenario
	if err := configfile.DecodeAndValidate([]byte(cmp.Or(query.Get("scenario"), "{}")), &scenario); err != nil {
		return nil, err
	}
	return levers.BuildWaterfallReport(ctx, snapshot, filter, scenario.Levers)
}

func buildSelfHostReport(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	query url.Values,
) (report.AnyReport, error) {
	setup, err := hosting.ParseSetup(query)
	if err != nil {
		return nil, err
	}
	scope, err := analytics.NewScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	comparison, err := hosting.CompareWithAPI(ctx, scope, setup)
	if err != nil {
		return nil, err
	}
	if filter.GroupBy == "hour" {
		hoursReport := comparison.BuildHoursReport()
		return hoursReport, hoursReport.ApplyPaging(filter.Paging, "")
	}
	curveReport := comparison.BuildCurveReport()
	return curveReport, curveReport.ApplyPaging(filter.Paging, "")
}

func buildCalculatorReport(
	_ context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	query url.Values,
) (report.AnyReport, error) {
	inputs, err := calculator.ParseInputs(query)
	if err != nil {
		return nil, err
	}
	estimate, err := calculator.CalculateEstimate(snapshot.Config.Catalog, time.Now(), inputs)
	if err != nil {
		return nil, err
	}
	if filter.GroupBy == "turn" {
		return estimate.TurnsReport, estimate.TurnsReport.ApplyPaging(filter.Paging, "")
	}
	return estimate.UsersReport, estimate.UsersReport.ApplyPaging(filter.Paging, "")
}
