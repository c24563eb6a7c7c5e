//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	steadyRequestsPerSecond = 10_000
	// pollDuration is how long each run polls the dashboards, once idle and once under load.
	pollDuration = 4 * time.Second
	// pollInterval simulates user think time and spreads the calls across batch arrivals.
	pollInterval = 7 * time.Millisecond
)

func (b *benchmarkRunner) benchmarkDashboardsUnderLoad(ctx context.Context) error {
	return b.withStandardServer(ctx, func(dataset *benchmarkDataset, server *serverProcess) error {
		idleSamples := make([]measurementSample, len(dashboardReports))
		loadedSamples := make([]measurementSample, len(dashboardReports))
		var throughputs measurementSample
		for range b.runCount {
			if err := errors.Join(
				server.verifyTotals(ctx, dataset.Totals),
				server.pollDashboards(ctx, idleSamples),
			); err != nil {
				return err
			}
			var pollGroup sync.WaitGroup
			var pollErr error
			pollGroup.Go(func() { pollErr = server.pollDashboards(ctx, loadedSamples) })
			throughput, err := server.sendSteadyLoad(ctx)
			pollGroup.Wait()
			if err != nil || pollErr != nil {
				return errors.Join(err, pollErr)
			}
			throughputs = append(throughputs, throughput)
		}
		for i, name := range dashboardReports {
			label := fmt.Sprintf(
				"p95 of `%s` while ingesting %s, against idle (%d and %d calls)",
				name,
				unitPerSecond.formatValue(throughputs.getMedian()),
				len(loadedSamples[i]),
				len(idleSamples[i]),
			)
			b.addRatioLimit(
				label,
				measurementSample{loadedSamples[i].getP95()},
				measurementSample{idleSamples[i].getP95()},
				2,
			)
		}
		if throughputs.getMedian() < 0.95*steadyRequestsPerSecond {
			return fmt.Errorf(
				"the server took only %.0f of the %d requests a second offered",
				throughputs.getMedian(),
				steadyRequestsPerSecond,
			)
		}
		return nil
	})
}

// pollDashboards requests dashboardReports sequentially for pollDuration and appends the latencies to samples.
func (p *serverProcess) pollDashboards(ctx context.Context, samples []measurementSample) error {
	for start := time.Now(); time.Since(start) < pollDuration; {
		for i, name := range dashboardReports {
			elapsed, err := p.timeReport(ctx, name, nil)
			samples[i].addDuration(elapsed)
			if err != nil {
				return err
			}
			if err := sleepWithContext(ctx, pollInterval); err != nil {
				return err
			}
		}
	}
	return nil
}

// sendSteadyLoad posts batches on a fixed schedule (open loop), so that a slow response does not reduce the load.
func (p *serverProcess) sendSteadyLoad(ctx context.Context) (requestsPerSecond float64, err error) {
	const interval = time.Second * batchSize / steadyRequestsPerSecond
	errs := make([]error, pollDuration/interval)
	var senderGroup sync.WaitGroup
	start := time.Now()
	for i := range errs {
		senderGroup.Go(func() { _, errs[i] = p.postBatch(ctx, newBatch(batchSize)) })
		if err = sleepWithContext(ctx, time.Until(start.Add(time.Duration(i+1)*interval))); err != nil {
			break
		}
	}
	senderGroup.Wait()
	return float64(len(errs)*batchSize) / time.Since(start).Seconds(), errors.Join(append(errs, err)...)
}
