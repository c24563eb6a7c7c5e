//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"tokenmargin/internal/money"
)

// costResult holds the values that must match between the engines, in addition to the generator's totals.
type costResult struct {
	cost        money.Amount
	percentiles costPercentiles
}

// clickHouseWarehouse combines a ClickHouse engine with the query builder for one dataset.
type clickHouseWarehouse struct {
	*clickHouseEngine
	costQueryBuilder
	dataset *benchmarkDataset
}

func (b *benchmarkRunner) withWarehouse(
	ctx context.Context,
	dataset *benchmarkDataset,
	directory string,
	callback func(*clickHouseWarehouse) error,
) error {
	queryBuilder, err := newCostQueryBuilder(dataset)
	if err != nil {
		return err
	}
	return b.withClickHouse(ctx, directory, func(engine *clickHouseEngine) error {
		return callback(&clickHouseWarehouse{
			clickHouseEngine: engine,
			costQueryBuilder: queryBuilder,
			dataset:          dataset,
		})
	})
}

// withEmptyWarehouse disables merges, so that they slow neither the insert nor tokenmargin.
func (b *benchmarkRunner) withEmptyWarehouse(
	ctx context.Context,
	dataset *benchmarkDataset,
	callback func(*clickHouseWarehouse) error,
) error {
	directory, err := b.createScratchDirectory("clickhouse")
	if err != nil {
		return err
	}
	return b.withWarehouse(ctx, dataset, directory, func(warehouse *clickHouseWarehouse) error {
		if err := warehouse.execStatements(createRequestsSQL, "system stop merges requests"); err != nil {
			return err
		}
		syncFileSystems()
		return callback(warehouse)
	})
}

// withLoadedWarehouse loads the dataset and merges it fully, which is ClickHouse's best case. If shouldRunPeers is
// false, callback receives nil.
func (b *benchmarkRunner) withLoadedWarehouse(
	ctx context.Context,
	dataset *benchmarkDataset,
	callback func(*clickHouseWarehouse) error,
) error {
	if !b.shouldRunPeers {
		return callback(nil)
	}
	directory := filepath.Join(dataset.directory, "clickhouse")
	err := ensureCached(directory, dataset.cacheKey+chdbPackage+createRequestsSQL+createMonthlySQL, func() error {
		path, err := dataset.ensureFile(ctx, jsonLinesFormat)
		if err != nil {
			return err
		}
		return b.withWarehouse(ctx, dataset, directory, func(warehouse *clickHouseWarehouse) error {
			return warehouse.execStatements(
				createRequestsSQL+", old_parts_lifetime = 0",
				buildInsertFileSQL("requests", path, jsonLinesFormat),
				"optimize table requests final",
				createMonthlySQL,
				"optimize table monthly final",
			)
		})
	})
	if err != nil {
		return err
	}
	return b.withWarehouse(ctx, dataset, directory, callback)
}

func buildInsertFileSQL(table, path string, format fileFormat) string {
	return fmt.Sprintf("insert into %s select * from file(%s, %s)", table, quoteLiteral(path), format.clickHouseFormat)
}

// timeImportAndQuery times an insert and the first query after it.
func (w *clickHouseWarehouse) timeImportAndQuery(
	path string,
	format fileFormat,
	table, modifier string,
) (time.Duration, error) {
	insertDuration, err := w.timeQueryRow(buildInsertFileSQL(table, path, format), nil)
	if err != nil {
		return 0, err
	}
	queryDuration, err := w.timeQueryRow(w.buildPercentilesQuery(table+modifier), nil)
	return insertDuration + queryDuration, err
}

// measurePercentilesQuery appends repeatCount timings of the percentiles query on table to sample. It does nothing if
// w is nil.
func (w *clickHouseWarehouse) measurePercentilesQuery(sample *measurementSample, repeatCount int, table string) error {
	if w == nil {
		return nil
	}
	return sample.measureRepeatedly(repeatCount, func() (time.Duration, error) {
		return w.timeQueryRow(w.buildPercentilesQuery(table), nil)
	})
}

// verifyAgainstClickHouse compares ClickHouse's totals with the generator's, and ownResult with ClickHouse's result.
func (b *benchmarkRunner) verifyAgainstClickHouse(
	ctx context.Context,
	warehouse *clickHouseWarehouse,
	table string,
	ownResult costResult,
) error {
	subscriptionsPath, err := warehouse.dataset.ensureFile(ctx, subscriptionsFormat)
	if err != nil {
		return err
	}
	var peerTotals usageSummary
	var peerPercentiles costPercentiles
	_, totalsErr := warehouse.timeQueryRow(warehouse.buildTotalsQuery(table), &peerTotals)
	_, percentilesErr := warehouse.timeQueryRow(
		warehouse.buildNearestRankQuery(table, warehouse.dataset, subscriptionsPath),
		&peerPercentiles,
	)
	if err := errors.Join(totalsErr, percentilesErr); err != nil {
		return err
	}
	err = errors.Join(
		verifyEqual("ClickHouse's totals", peerTotals.usageTotals, warehouse.dataset.Totals),
		verifyEqual("our cost against ClickHouse's", ownResult.cost, peerTotals.Cost),
		verifyEqual("our percentiles against ClickHouse's", ownResult.percentiles, peerPercentiles),
	)
	if err == nil {
		b.addPassedCheck(
			"tokenmargin and ClickHouse agree to the last digit on %s requests: token sums, cost $%s, and p50 $%s, p90 $%s, p99 $%s per customer-month",
			formatThousands(peerTotals.RequestCount),
			peerTotals.Cost,
			peerPercentiles.P50,
			peerPercentiles.P90,
			peerPercentiles.P99,
		)
	}
	return err
}

// verifyMonthlyTable checks that the monthly and requests tables give the same percentiles.
func (w *clickHouseWarehouse) verifyMonthlyTable() error {
	var monthlyPercentiles, rawPercentiles percentilesRow
	_, monthlyErr := w.timeQueryRow(w.buildPercentilesQuery("monthly"), &monthlyPercentiles)
	_, rawErr := w.timeQueryRow(w.buildPercentilesQuery("requests"), &rawPercentiles)
	return errors.Join(
		monthlyErr,
		rawErr,
		verifyEqual("the SummingMergeTree's percentiles", monthlyPercentiles, rawPercentiles),
	)
}

func (w *clickHouseWarehouse) measureBytesPerRequest(table string) (measurementSample, error) {
	var parts struct{ Bytes float64 }
	_, err := w.timeQueryRow(
		"select sum(bytes_on_disk) as bytes from system.parts where active and table = "+quoteLiteral(table),
		&parts,
	)
	return measurementSample{parts.Bytes / float64(w.dataset.Totals.RequestCount)}, err
}
