//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"tokenmargin/internal/money"
)

// callsPerRun is the repeat count for short measurements, which have more noise.
const callsPerRun = 7

var dashboardReports = []string{"customers", "plans", "cache", "free-tier", "overview"}

const percentilesQueryLabel = "ClickHouse percentiles from requests"

// withBothEngines runs tokenmargin and ClickHouse on the standard dataset. The idle engine uses no CPU.
func (b *benchmarkRunner) withBothEngines(
	ctx context.Context,
	callback func(*benchmarkDataset, *serverProcess, *clickHouseWarehouse) error,
) error {
	dataset, err := b.loadStandardDataset(ctx, b.requestCount)
	if err != nil {
		return err
	}
	return b.withLoadedWarehouse(ctx, dataset, func(warehouse *clickHouseWarehouse) error {
		return b.withLoadedServer(ctx, dataset, func(server *serverProcess) error {
			return callback(dataset, server, warehouse)
		})
	})
}

// withCacheInvalidation wraps measure so that it starts right after a new request is acknowledged and cannot use a
// cached result.
func (p *serverProcess) withCacheInvalidation(
	ctx context.Context,
	measure func() (time.Duration, error),
) func() (time.Duration, error) {
	return func() (time.Duration, error) {
		if _, err := p.postBatch(ctx, newBatch(1)); err != nil {
			return 0, err
		}
		return measure()
	}
}

func (b *benchmarkRunner) benchmarkDashboards(ctx context.Context) error {
	return b.withBothEngines(
		ctx,
		func(dataset *benchmarkDataset, server *serverProcess, warehouse *clickHouseWarehouse) error {
			return b.compareDashboards(ctx, dataset, server, warehouse, b.runCount, 5)
		},
	)
}

func (b *benchmarkRunner) compareDashboards(
	ctx context.Context,
	dataset *benchmarkDataset,
	server *serverProcess,
	warehouse *clickHouseWarehouse,
	runCount int,
	targetRatio float64,
) error {
	if warehouse != nil {
		var usageResponse reportResponse[usageSummary]
		var customersResponse reportResponse[costPercentiles]
		_, usageErr := server.timeReport(ctx, "usage", &usageResponse)
		_, customersErr := server.timeReport(ctx, "customers", &customersResponse)
		if err := errors.Join(usageErr, customersErr); err != nil {
			return err
		}
		err := errors.Join(
			b.verifyAgainstClickHouse(
				ctx,
				warehouse,
				"requests",
				costResult{cost: usageResponse.Summary.Cost, percentiles: customersResponse.Summary},
			),
			warehouse.verifyMonthlyTable(),
		)
		if err != nil {
			return err
		}
	}
	ownSamples := make([]measurementSample, len(dashboardReports))
	var rawSample, monthlySample measurementSample
	for range runCount {
		for i, name := range dashboardReports {
			err := ownSamples[i].measureRepeatedly(
				callsPerRun,
				server.withCacheInvalidation(
					ctx,
					func() (time.Duration, error) { return server.timeReport(ctx, name, nil) },
				),
			)
			if err != nil {
				return err
			}
		}
		// This check has the same timing as the measured reports, so it detects stale results.
		_, err := server.withCacheInvalidation(ctx, func() (time.Duration, error) {
			return 0, server.verifyTotals(ctx, dataset.Totals)
		})()
		if err != nil {
			return err
		}
		err = errors.Join(
			warehouse.measurePercentilesQuery(&rawSample, callsPerRun, "requests"),
			warehouse.measurePercentilesQuery(&monthlySample, callsPerRun, "monthly"),
		)
		if err != nil {
			return err
		}
	}
	b.addPassedCheck("A report asked for right after a POST counts that request")
	sizeLabel := formatCompactCount(dataset.config.RequestCount)
	for i, name := range dashboardReports {
		b.addComparison(
			fmt.Sprintf("Report `%s` over HTTP after a new request, at %s", name, sizeLabel),
			unitSeconds,
			ownSamples[i],
			percentilesQueryLabel,
			rawSample,
			targetRatio,
		)
	}
	if warehouse != nil {
		b.addComparison(
			"Report `customers` against ClickHouse's best case, at "+sizeLabel,
			unitSeconds,
			ownSamples[0],
			"ClickHouse percentiles from a monthly SummingMergeTree",
			monthlySample,
			0,
		)
	}
	return nil
}

// allPlansScenarioFormat takes the cents of a fee as its argument, so that each call can use a distinct scenario.
const allPlansScenarioFormat = `plans:
  - {name: free, default: true, limit: {meter: cost, at: 0.5}}
  - {name: pro, monthly_fee: 35.%02d, usage: [{meter: tokens, included: 2000000, price: 8, per: 1000000}]}
  - {name: team, seat_fee: 40, cycle: calendar, usage: [{meter: requests, included_per_seat: 250, price: 0.09}]}
  - {name: api, usage: [{meter: cost, price: 2.6}]}
`

// timeSimulation runs scenario and returns an error if the margin equals the baseline margin.
func (p *serverProcess) timeSimulation(ctx context.Context, scenario string) (time.Duration, error) {
	var response reportResponse[struct {
		Baseline money.Amount `json:"baseline_margin"`
		Margin   money.Amount
	}]
	elapsed, err := p.timeRequest(ctx, http.MethodPost, "/api/v1/simulations?limit=100", []byte(scenario), &response)
	if err == nil && response.Summary.Margin == response.Summary.Baseline {
		return 0, fmt.Errorf("the scenario left the margin at %s", response.Summary.Margin)
	}
	return elapsed, err
}

func (b *benchmarkRunner) benchmarkSimulation(ctx context.Context) error {
	return b.withBothEngines(
		ctx,
		func(_ *benchmarkDataset, server *serverProcess, warehouse *clickHouseWarehouse) error {
			var ownSample, peerSample measurementSample
			runSimulation := server.withCacheInvalidation(ctx, func() (time.Duration, error) {
				return server.timeSimulation(ctx, fmt.Sprintf(allPlansScenarioFormat, len(ownSample)))
			})
			for range b.runCount {
				err := errors.Join(
					ownSample.measureRepeatedly(callsPerRun, runSimulation),
					warehouse.measurePercentilesQuery(&peerSample, callsPerRun, "requests"),
				)
				if err != nil {
					return err
				}
			}
			b.addComparison(
				"What-if with every plan changed, after a new request",
				unitSeconds,
				ownSample,
				percentilesQueryLabel,
				peerSample,
				2,
			)
			b.addLimit("What-if with every plan changed", unitSeconds, ownSample, 0.1)
			return nil
		},
	)
}

func (p *serverProcess) timeOptimizer(ctx context.Context) (time.Duration, error) {
	var frontier struct{ Rows []struct{} }
	elapsed, err := p.timeGet(ctx, "/api/v1/optimum?plan=pro&margin=0.7&affected=0.05", &frontier)
	if err == nil && len(frontier.Rows) == 0 {
		return 0, errors.New("the optimizer found no point")
	}
	return elapsed, err
}

func (b *benchmarkRunner) benchmarkOptimizer(ctx context.Context) error {
	return b.withStandardServer(ctx, func(_ *benchmarkDataset, server *serverProcess) error {
		var ownSample measurementSample
		err := ownSample.measureRepeatedly(
			b.runCount,
			server.withCacheInvalidation(ctx, func() (time.Duration, error) { return server.timeOptimizer(ctx) }),
		)
		if err != nil {
			return err
		}
		b.addLimit("Optimizer: 70% margin on `pro` with at most 5% affected", unitSeconds, ownSample, 2)
		return nil
	})
}

func (b *benchmarkRunner) withStandardServer(
	ctx context.Context,
	callback func(*benchmarkDataset, *serverProcess) error,
) error {
	dataset, err := b.loadStandardDataset(ctx, b.requestCount)
	if err != nil {
		return err
	}
	return b.withLoadedServer(ctx, dataset, func(server *serverProcess) error { return callback(dataset, server) })
}
