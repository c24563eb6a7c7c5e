//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

const (
	gibibyte = 1 << 30
	// maxConstantTimeRatio is the largest slowdown that still counts as independent of the data size.
	maxConstantTimeRatio = 1.5
	// maxFileCount is the upper bound on the number of files in the data directory.
	maxFileCount = 100
)

func (b *benchmarkRunner) benchmarkMemory(ctx context.Context) error {
	dataset, path, err := b.preloadStandardFile(ctx, b.requestCount, jsonLinesFormat)
	if err != nil {
		return err
	}
	result, err := b.timeImportAndReport(ctx, dataset, path)
	if err != nil {
		return err
	}
	b.recordImportMemory(dataset, result, gibibyte)
	return result.store.withServer(ctx, func(server *serverProcess) error {
		return b.measureServerMemory(ctx, dataset, server)
	})
}

func (b *benchmarkRunner) recordImportMemory(dataset *benchmarkDataset, result importMeasurement, upperBound float64) {
	b.addLimit(
		"Peak memory importing "+formatCompactCount(dataset.config.RequestCount),
		unitMebibytes,
		measurementSample{float64(result.importCost.peakBytes)},
		upperBound,
	)
	b.addLimit(
		"Peak memory of the first report at "+formatCompactCount(dataset.config.RequestCount),
		unitMebibytes,
		measurementSample{float64(result.reportCost.peakBytes)},
		upperBound,
	)
}

func (b *benchmarkRunner) measureServerMemory(
	ctx context.Context,
	dataset *benchmarkDataset,
	server *serverProcess,
) error {
	for _, name := range dashboardReports {
		_, err := server.withCacheInvalidation(ctx, func() (time.Duration, error) {
			return server.timeReport(ctx, name, nil)
		})()
		if err != nil {
			return err
		}
	}
	if _, err := server.timeSimulation(ctx, fmt.Sprintf(allPlansScenarioFormat, 0)); err != nil {
		return err
	}
	peakBytes, err := server.getPeakMemory()
	if err == nil {
		b.addLimit(
			"Peak memory of the server after every dashboard and a what-if, at "+formatCompactCount(
				dataset.config.RequestCount,
			),
			unitMebibytes,
			measurementSample{float64(peakBytes)},
			0,
		)
	}
	return err
}

// measureFunc times one operation on dataset.
type measureFunc func(ctx context.Context, dataset *benchmarkDataset) (measurementSample, error)

// measureScalingRatio runs measure at requestCount and requestCount/10, and records their ratio against upperBound.
func (b *benchmarkRunner) measureScalingRatio(
	ctx context.Context,
	label string,
	measure measureFunc,
	upperBound float64,
) error {
	var samples [2]measurementSample
	for i, requestCount := range []int64{b.requestCount, b.requestCount / 10} {
		dataset, err := b.loadStandardDataset(ctx, requestCount)
		if err != nil {
			return err
		}
		samples[i], err = measure(ctx, dataset)
		if err != nil {
			return err
		}
	}
	b.addRatioLimit(formatScalingLabel(label, b.requestCount), samples[0], samples[1], upperBound)
	return nil
}

func formatScalingLabel(label string, requestCount int64) string {
	return fmt.Sprintf(
		"%s, at %s against %s",
		label,
		formatCompactCount(requestCount),
		formatCompactCount(requestCount/10),
	)
}

const (
	importTitle  = "Import and first report"
	startupTitle = "Start-up to `/healthz`"
	appendTitle  = "Add 1,000 requests, then the customers report"
)

func (b *benchmarkRunner) benchmarkImportScaling(ctx context.Context) error {
	return b.measureScalingRatio(
		ctx,
		importTitle,
		func(ctx context.Context, dataset *benchmarkDataset) (measurementSample, error) {
			return b.timeImports(ctx, dataset, b.runCount)
		},
		12,
	)
}

func (b *benchmarkRunner) timeImports(
	ctx context.Context,
	dataset *benchmarkDataset,
	runCount int,
) (timings measurementSample, err error) {
	path, err := dataset.preloadFile(ctx, jsonLinesFormat)
	if err != nil {
		return nil, err
	}
	err = timings.measureRepeatedly(runCount, func() (time.Duration, error) {
		result, err := b.timeImportAndReport(ctx, dataset, path)
		return result.getTotalDuration(), err
	})
	return timings, err
}

func (b *benchmarkRunner) benchmarkStartup(ctx context.Context) error {
	return b.measureScalingRatio(ctx, startupTitle, b.timeStartups, maxConstantTimeRatio)
}

func (b *benchmarkRunner) timeStartups(ctx context.Context, dataset *benchmarkDataset) (measurementSample, error) {
	store, err := b.copyLoadedStore(ctx, dataset)
	if err != nil {
		return nil, err
	}
	return b.timeRestarts(ctx, dataset, store)
}

// timeRestarts returns the startup times to /healthz. It also records the time to the first dashboard, which may be
// much longer.
func (b *benchmarkRunner) timeRestarts(
	ctx context.Context,
	dataset *benchmarkDataset,
	store dataStore,
) (measurementSample, error) {
	var healthCheckTimings, firstReportTimings measurementSample
	for range b.runCount {
		err := store.withServer(ctx, func(server *serverProcess) error {
			elapsed, err := server.timeReport(ctx, "customers", nil)
			healthCheckTimings.addDuration(server.startupDuration)
			firstReportTimings.addDuration(server.startupDuration + elapsed)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	b.addLimit(
		"Start-up to the first dashboard, at "+formatCompactCount(dataset.config.RequestCount),
		unitSeconds,
		firstReportTimings,
		0,
	)
	return healthCheckTimings, nil
}

func (b *benchmarkRunner) benchmarkAppendAndReport(ctx context.Context) error {
	return b.measureScalingRatio(ctx, appendTitle, b.timeAppends, maxConstantTimeRatio)
}

func (b *benchmarkRunner) timeAppends(
	ctx context.Context,
	dataset *benchmarkDataset,
) (timings measurementSample, err error) {
	err = b.withLoadedServer(ctx, dataset, func(server *serverProcess) error {
		timings, err = b.timeAppendAndReport(ctx, server)
		return err
	})
	return timings, err
}

func (b *benchmarkRunner) timeAppendAndReport(
	ctx context.Context,
	server *serverProcess,
) (timings measurementSample, err error) {
	err = timings.measureRepeatedly(b.runCount*callsPerRun, func() (time.Duration, error) {
		appendDuration, appendErr := server.postBatch(ctx, newBatch(batchSize))
		reportDuration, err := server.timeReport(ctx, "customers", nil)
		return appendDuration + reportDuration, errors.Join(appendErr, err)
	})
	return timings, err
}

func (b *benchmarkRunner) benchmarkPriceChange(ctx context.Context) error {
	return b.withStandardServer(ctx, func(dataset *benchmarkDataset, server *serverProcess) error {
		var previousReport reportResponse[customersSummary]
		if _, err := server.timeReport(ctx, "customers", &previousReport); err != nil {
			return err
		}
		var timings measurementSample
		err := timings.measureRepeatedly(b.runCount, func() (time.Duration, error) {
			// The price has no date, so it applies to all history. It exceeds the previous price, so the mean cost
			// must increase.
			price := 100 + len(timings)
			priceList := fmt.Appendf(
				nil,
				"model,service_tier,input,output\n%s,%s,%d,%d\n",
				dataset.Example.Model,
				dataset.Example.ServiceTier,
				price,
				5*price,
			)
			importDuration, importErr := server.timeRequest(
				ctx,
				http.MethodPost,
				"/api/v1/imports?kind=prices&name=prices.csv",
				priceList,
				nil,
			)
			var currentReport reportResponse[customersSummary]
			reportDuration, err := server.timeReport(ctx, "customers", &currentReport)
			err = errors.Join(importErr, err)
			if err == nil && !previousReport.Summary.Mean.Less(currentReport.Summary.Mean) {
				err = fmt.Errorf(
					"a higher price took the mean cost from %s to %s",
					previousReport.Summary.Mean,
					currentReport.Summary.Mean,
				)
			}
			previousReport = currentReport
			return importDuration + reportDuration, err
		})
		if err == nil {
			b.addLimit("A changed price to a changed report", unitSeconds, timings, 1)
		}
		return err
	})
}

// benchmarkFileCount restarts the server repeatedly. Each restart flushes the WAL to a file, which simulates the
// age-based flushes of a long run.
func (b *benchmarkRunner) benchmarkFileCount(ctx context.Context) error {
	const restartCount, callCount = 120, 25
	store, err := b.createEmptyStore()
	if err != nil {
		return err
	}
	var sentTotals usageTotals
	for range restartCount {
		err := store.withServer(ctx, func(server *serverProcess) error {
			err := new(measurementSample).measureRepeatedly(callCount, func() (time.Duration, error) {
				return server.postBatch(ctx, newBatch(1))
			})
			sentTotals = sentTotals.addTotals(server.sentTotals)
			return err
		})
		if err != nil {
			return err
		}
	}
	if _, err := store.verifyTotals(ctx, sentTotals); err != nil {
		return err
	}
	fileCount, _, err := measureDirectory(store.directory)
	if err == nil {
		b.addLimit(
			fmt.Sprintf(
				"Files left by %s one-request calls over %d restarts",
				formatThousands(sentTotals.RequestCount),
				restartCount,
			),
			unitCount,
			measurementSample{float64(fileCount)},
			maxFileCount,
		)
	}
	return err
}
