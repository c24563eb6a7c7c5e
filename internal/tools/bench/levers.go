//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"
)

// benchmarkLevers times each cost analysis report against its equivalent ClickHouse query.
func (b *benchmarkRunner) benchmarkLevers(ctx context.Context) error {
	config := newStandardConfig(b.requestCount)
	config.OmitDetails = false
	dataset, err := b.loadDataset(ctx, "detailed", config)
	if err != nil {
		return err
	}
	b.addSetupNote(
		"Data for levers: %s requests with conversations, tasks, prefixes and timings",
		formatThousands(dataset.Totals.RequestCount),
	)
	return b.withDetailedTable(ctx, dataset, func(engine *clickHouseEngine) error {
		// Start one server per report, because reports share cached scans.
		for _, comparison := range listReportComparisons(dataset) {
			err := b.withLoadedServer(ctx, dataset, func(server *serverProcess) error {
				if err := b.verifyReport(ctx, comparison, server, engine); err != nil {
					return err
				}
				return b.timeReport(ctx, comparison, server, engine)
			})
			if err != nil {
				b.addFailure("levers, "+comparison.reportName, err)
			}
		}
		return nil
	})
}

// withDetailedTable loads the dataset into ClickHouse and merges it fully. If shouldRunPeers is false, callback
// receives nil.
func (b *benchmarkRunner) withDetailedTable(
	ctx context.Context,
	dataset *benchmarkDataset,
	callback func(*clickHouseEngine) error,
) error {
	if !b.shouldRunPeers {
		return callback(nil)
	}
	createSQL, err := buildDetailedTableSQL(dataset)
	if err != nil {
		return err
	}
	directory := filepath.Join(dataset.directory, "clickhouse")
	err = ensureCached(directory, dataset.cacheKey+chdbPackage+createSQL, func() error {
		path, err := dataset.ensureFile(ctx, jsonLinesFormat)
		if err != nil {
			return err
		}
		return b.withClickHouse(ctx, directory, func(engine *clickHouseEngine) error {
			return engine.execStatements(
				createSQL,
				buildInsertFileSQL("requests", path, jsonLinesFormat),
				"optimize table requests final",
			)
		})
	})
	if err != nil {
		return err
	}
	return b.withClickHouse(ctx, directory, callback)
}

func (c reportComparison) buildPath() string {
	return "/api/v1/reports/" + c.reportName + "?limit=100&" + c.parameters
}

func (b *benchmarkRunner) verifyReport(
	ctx context.Context,
	comparison reportComparison,
	server *serverProcess,
	engine *clickHouseEngine,
) error {
	var ownReport reportResult
	firstCallDuration, err := server.timeGet(ctx, comparison.buildPath(), &ownReport)
	if err != nil || engine == nil {
		return err
	}
	peerRows, elapsed, err := engine.timeQueryRows(comparison.query)
	if err != nil {
		return err
	}
	if err := comparison.verifyRows(ownReport, peerRows); err != nil {
		return err
	}
	b.addPassedCheck(
		"`%s` agrees with ClickHouse to the last digit on: %s",
		comparison.reportName,
		strings.Join(comparison.comparedColumns, ", "),
	)
	b.addComparison(
		fmt.Sprintf("Report `%s`, the first time it is asked for", comparison.reportName),
		unitSeconds,
		measurementSample{firstCallDuration.Seconds()},
		comparison.peerLabel,
		measurementSample{elapsed.Seconds()},
		1,
	)
	return nil
}

func (b *benchmarkRunner) timeReport(
	ctx context.Context,
	comparison reportComparison,
	server *serverProcess,
	engine *clickHouseEngine,
) error {
	var ownSample, peerSample measurementSample
	for range b.runCount {
		err := ownSample.measureRepeatedly(
			1,
			server.withCacheInvalidation(
				ctx,
				func() (time.Duration, error) { return server.timeGet(ctx, comparison.buildPath(), nil) },
			),
		)
		if engine != nil {
			err = errors.Join(err, peerSample.measureRepeatedly(1, func() (time.Duration, error) {
				return engine.timeQueryRow(comparison.query, nil)
			}))
		}
		if err != nil {
			return err
		}
	}
	b.addComparison(
		fmt.Sprintf(
			"Report `%s` over HTTP after a new request, at %s",
			comparison.reportName,
			formatCompactCount(b.requestCount),
		),
		unitSeconds,
		ownSample,
		comparison.peerLabel,
		peerSample,
		1,
	)
	return nil
}
