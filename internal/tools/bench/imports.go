//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"time"
)

// importMeasurement holds the store, resource costs and result of an import and its first report.
type importMeasurement struct {
	store                  dataStore
	importCost, reportCost resourceCost
	costResult             costResult
}

func (i importMeasurement) getTotalDuration() time.Duration {
	return i.importCost.addSequential(i.reportCost).elapsed
}

// timeImportAndReport times `import` and then `report customers`, as two processes on a new store.
func (b *benchmarkRunner) timeImportAndReport(
	ctx context.Context,
	dataset *benchmarkDataset,
	path string,
) (importMeasurement, error) {
	store, err := b.newStore(ctx, dataset)
	if err != nil {
		return importMeasurement{}, err
	}
	return store.timeImportAndReport(ctx, dataset, path, importCounts{Accepted: dataset.Totals.RequestCount})
}

func (s dataStore) timeImportAndReport(
	ctx context.Context,
	dataset *benchmarkDataset,
	path string,
	expected importCounts,
) (result importMeasurement, err error) {
	result.store = s
	result.importCost, err = s.importUsage(ctx, path, expected)
	if err != nil {
		return result, err
	}
	result.costResult.percentiles, result.reportCost, err = s.timeCustomersReport(ctx)
	if err != nil {
		return result, err
	}
	result.costResult.cost, err = s.verifyTotals(ctx, dataset.Totals)
	return result, err
}

func (b *benchmarkRunner) preloadStandardFile(
	ctx context.Context,
	requestCount int64,
	format fileFormat,
) (*benchmarkDataset, string, error) {
	dataset, err := b.loadStandardDataset(ctx, requestCount)
	if err != nil {
		return nil, "", err
	}
	path, err := dataset.preloadFile(ctx, format)
	return dataset, path, err
}

// measurePeerImport appends one ClickHouse timing to sample. For the first timing, it also verifies ownResult.
func (b *benchmarkRunner) measurePeerImport(
	ctx context.Context,
	dataset *benchmarkDataset,
	path string,
	format fileFormat,
	sample *measurementSample,
	ownResult costResult,
) error {
	if !b.shouldRunPeers {
		return nil
	}
	return b.withEmptyWarehouse(ctx, dataset, func(warehouse *clickHouseWarehouse) error {
		elapsed, err := warehouse.timeImportAndQuery(path, format, "requests", "")
		sample.addDuration(elapsed)
		if err != nil || len(*sample) > 1 {
			return err
		}
		return b.verifyAgainstClickHouse(ctx, warehouse, "requests", ownResult)
	})
}

const insertAndQueryLabel = "ClickHouse insert and first query"

func newImportBenchmark(format fileFormat) func(*benchmarkRunner, context.Context) error {
	return func(runner *benchmarkRunner, ctx context.Context) error {
		dataset, path, err := runner.preloadStandardFile(ctx, runner.requestCount, format)
		if err != nil {
			return err
		}
		var ownSample, peerSample measurementSample
		for range runner.runCount {
			result, err := runner.timeImportAndReport(ctx, dataset, path)
			if err != nil {
				return err
			}
			logProgress("  import %s; first report %s", result.importCost, result.reportCost)
			ownSample.addDuration(result.getTotalDuration())
			if err := runner.measurePeerImport(ctx, dataset, path, format, &peerSample, result.costResult); err != nil {
				return err
			}
		}
		runner.addPassedCheck("After each import, the request count and token sums are the generator's")
		targetRatio := 1.0
		if format.fileName == jsonLinesFormat.fileName {
			targetRatio = 2
			runner.peerImportSample = peerSample
			info, err := os.Stat(path)
			if err != nil {
				return err
			}
			runner.addSetupNote("%d bytes of JSON a request", info.Size()/dataset.Totals.RequestCount)
		}
		runner.addComparison(
			"Import "+format.title+" and first report, as two processes",
			unitSeconds,
			ownSample,
			insertAndQueryLabel,
			peerSample,
			targetRatio,
		)
		return nil
	}
}

// benchmarkServerImport imports through a running server, which is the closer match to ClickHouse's running process.
func (b *benchmarkRunner) benchmarkServerImport(ctx context.Context) error {
	dataset, path, err := b.preloadStandardFile(ctx, b.requestCount, jsonLinesFormat)
	if err != nil {
		return err
	}
	var ownSample measurementSample
	for range b.runCount {
		store, err := b.newStore(ctx, dataset)
		if err != nil {
			return err
		}
		var ownResult costResult
		err = store.withServer(ctx, func(server *serverProcess) error {
			importCost, err := store.importUsage(ctx, path, importCounts{Accepted: dataset.Totals.RequestCount})
			if err != nil {
				return err
			}
			var response reportResponse[costPercentiles]
			reportDuration, err := server.timeReport(ctx, "customers", &response)
			if err != nil {
				return err
			}
			ownSample.addDuration(importCost.elapsed + reportDuration)
			ownResult.percentiles = response.Summary
			ownResult.cost, err = store.verifyTotals(ctx, dataset.Totals)
			return err
		})
		if err == nil && len(b.peerImportSample) < b.runCount {
			err = b.measurePeerImport(ctx, dataset, path, jsonLinesFormat, &b.peerImportSample, ownResult)
		}
		if err != nil {
			return err
		}
	}
	b.addComparison(
		"Import JSON Lines and first report, through a running server",
		unitSeconds,
		ownSample,
		insertAndQueryLabel,
		b.peerImportSample,
		2,
	)
	return nil
}

// benchmarkReimport imports the same file a second time. ClickHouse queries with FINAL, because it would otherwise
// count every row twice.
func (b *benchmarkRunner) benchmarkReimport(ctx context.Context) error {
	dataset, path, err := b.preloadStandardFile(ctx, b.requestCount, jsonLinesFormat)
	if err != nil {
		return err
	}
	var ownSample, peerSample measurementSample
	for runIndex := range b.runCount {
		store, err := b.copyLoadedStore(ctx, dataset)
		if err != nil {
			return err
		}
		result, err := store.timeImportAndReport(ctx, dataset, path, importCounts{
			Duplicates: dataset.Totals.RequestCount,
		})
		if err != nil {
			return err
		}
		ownSample.addDuration(result.getTotalDuration())
		if !b.shouldRunPeers {
			continue
		}
		err = b.withLoadedWarehouse(ctx, dataset, func(warehouse *clickHouseWarehouse) (err error) {
			// A clone shares the loaded table's files and does not modify that table.
			const table = "again"
			if err := warehouse.execStatements(
				"drop table if exists again sync",
				"create table again clone as requests",
				"system stop merges again",
			); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, warehouse.execStatements("drop table again sync")) }()
			syncFileSystems()
			elapsed, err := warehouse.timeImportAndQuery(path, jsonLinesFormat, table, " final")
			peerSample.addDuration(elapsed)
			if err != nil || runIndex > 0 {
				return err
			}
			return b.verifyAgainstClickHouse(ctx, warehouse, table+" final", result.costResult)
		})
		if err != nil {
			return err
		}
	}
	b.addComparison(
		"Import the same JSON Lines again and report, as two processes",
		unitSeconds,
		ownSample,
		"ClickHouse insert and query with FINAL",
		peerSample,
		1,
	)
	return nil
}

func (b *benchmarkRunner) benchmarkDiskUsage(ctx context.Context) error {
	dataset, err := b.loadStandardDataset(ctx, b.requestCount)
	if err != nil {
		return err
	}
	store, err := b.copyLoadedStore(ctx, dataset)
	if err != nil {
		return err
	}
	_, sizeBytes, err := measureDirectory(store.directory)
	if err != nil {
		return err
	}
	var peerSample measurementSample
	err = b.withLoadedWarehouse(ctx, dataset, func(warehouse *clickHouseWarehouse) (err error) {
		if warehouse != nil {
			peerSample, err = warehouse.measureBytesPerRequest("requests")
		}
		return err
	})
	if err == nil {
		b.addComparison(
			"Disk per request: the whole data directory",
			unitBytesPerRequest,
			measurementSample{float64(sizeBytes) / float64(dataset.Totals.RequestCount)},
			"ReplacingMergeTree, merged, default compression",
			peerSample,
			1,
		)
	}
	return err
}
