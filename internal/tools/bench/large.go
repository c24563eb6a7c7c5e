//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
)

// diskBytesPerRequest is the disk space that one request needs as JSON and in both engines, plus headroom.
const diskBytesPerRequest = 480

// benchmarkLargeDataset runs once on 10 times the standard request count. It deletes the input file as soon as both
// engines have imported it.
func (b *benchmarkRunner) benchmarkLargeDataset(ctx context.Context) error {
	availableBytes, err := getFreeBytes(b.directory)
	if requiredBytes := b.largeRequestCount * diskBytesPerRequest; err != nil || availableBytes < requiredBytes {
		return errors.Join(
			err,
			fmt.Errorf("this needs %d GB of free disk, and there are %d", requiredBytes/1e9, availableBytes/1e9),
		)
	}
	baselineDataset, err := b.loadStandardDataset(ctx, b.requestCount)
	if err != nil {
		return err
	}
	baselineImport, importErr := b.timeImports(ctx, baselineDataset, 1)
	baselineStartup, startErr := b.timeStartups(ctx, baselineDataset)
	baselineAppend, appendErr := b.timeAppends(ctx, baselineDataset)
	if err := errors.Join(importErr, startErr, appendErr); err != nil {
		return err
	}

	dataset, err := b.loadStandardDataset(ctx, b.largeRequestCount)
	if err != nil {
		return err
	}
	path, err := dataset.ensureFile(ctx, jsonLinesFormat)
	if err != nil {
		return err
	}
	defer os.Remove(path)
	result, err := b.timeImportAndReport(ctx, dataset, path)
	if err != nil {
		return err
	}
	logProgress("  import %s; first report %s", result.importCost, result.reportCost)
	b.recordImportMemory(dataset, result, 2*gibibyte)
	b.addRatioLimit(
		formatScalingLabel(importTitle, b.largeRequestCount),
		measurementSample{result.getTotalDuration().Seconds()},
		baselineImport,
		12,
	)
	startupTimings, err := b.timeRestarts(ctx, dataset, result.store)
	if err != nil {
		return err
	}
	b.addRatioLimit(
		formatScalingLabel(startupTitle, b.largeRequestCount),
		startupTimings,
		baselineStartup,
		maxConstantTimeRatio,
	)

	compareResults := func(warehouse *clickHouseWarehouse, peerImport measurementSample) error {
		b.addComparison(
			"Import JSON Lines and first report, as two processes, at "+formatCompactCount(b.largeRequestCount),
			unitSeconds,
			measurementSample{result.getTotalDuration().Seconds()},
			insertAndQueryLabel,
			peerImport,
			0,
		)
		if err := os.Remove(path); err != nil {
			return err
		}
		return result.store.withServer(ctx, func(server *serverProcess) error {
			if err := errors.Join(
				b.compareDashboards(ctx, dataset, server, warehouse, 1, 40),
				b.measureServerMemory(ctx, dataset, server),
			); err != nil {
				return err
			}
			appendTimings, err := b.timeAppendAndReport(ctx, server)
			if err != nil {
				return err
			}
			b.addRatioLimit(
				formatScalingLabel(appendTitle, b.largeRequestCount),
				appendTimings,
				baselineAppend,
				maxConstantTimeRatio,
			)
			return server.verifyTotals(ctx, dataset.Totals)
		})
	}
	if !b.shouldRunPeers {
		return compareResults(nil, nil)
	}
	// The parts are not merged: they are already large, and merging would take minutes.
	return b.withEmptyWarehouse(ctx, dataset, func(warehouse *clickHouseWarehouse) error {
		elapsed, err := warehouse.timeImportAndQuery(path, jsonLinesFormat, "requests", "")
		if err != nil {
			return err
		}
		if err := warehouse.execStatements(createMonthlySQL, "optimize table monthly final"); err != nil {
			return err
		}
		return compareResults(warehouse, measurementSample{elapsed.Seconds()})
	})
}
