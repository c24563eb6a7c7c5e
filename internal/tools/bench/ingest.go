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
	batchSize                    = 1000
	singleRequestConnectionCount = 32
	// loadDuration is long enough for the server to flush its WAL while it accepts batches.
	loadDuration = 3 * time.Second
)

// ingestLoad sends new requests as fast as they are acknowledged, until loadDuration elapses or maxRequests are sent.
type ingestLoad struct {
	batchSize, connectionCount int
	maxRequests                int64
}

func (l ingestLoad) sendRequests(
	ctx context.Context,
	sendBatch func(connectionIndex int, batch requestBatch) error,
) (requestsPerSecond float64, sentTotals usageTotals, err error) {
	getTemplates() // Initialize the templates before timing starts.
	syncFileSystems()
	connectionTotals := make([]usageTotals, l.connectionCount)
	errs := make([]error, l.connectionCount)
	var senderGroup sync.WaitGroup
	start := time.Now()
	for i := range l.connectionCount {
		senderGroup.Go(func() {
			for errs[i] == nil && ctx.Err() == nil && connectionTotals[i].RequestCount < l.maxRequests/int64(l.connectionCount) && time.Since(start) < loadDuration {
				batch := newBatch(l.batchSize)
				errs[i] = sendBatch(i, batch)
				connectionTotals[i] = connectionTotals[i].addTotals(batch.totals)
			}
		})
	}
	senderGroup.Wait()
	elapsed := time.Since(start)
	for _, subtotal := range connectionTotals {
		sentTotals = sentTotals.addTotals(subtotal)
	}
	return float64(sentTotals.RequestCount) / elapsed.Seconds(), sentTotals, errors.Join(append(errs, ctx.Err())...)
}

func (b *benchmarkRunner) benchmarkBatchIngestion(ctx context.Context) error {
	return b.withPostgres(ctx, func(cluster *postgresCluster) error {
		for _, connectionCount := range []int{1, 4} {
			err := b.compareIngestion(
				ctx,
				cluster,
				ingestLoad{batchSize: batchSize, connectionCount: connectionCount, maxRequests: b.requestCount},
				"PostgreSQL multi-row insert",
				4,
			)
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *benchmarkRunner) benchmarkSingleIngestion(ctx context.Context) error {
	return b.withPostgres(ctx, func(cluster *postgresCluster) error {
		return b.compareIngestion(ctx, cluster, ingestLoad{
			batchSize:       1,
			connectionCount: singleRequestConnectionCount,
			maxRequests:     b.requestCount / 10,
		}, "PostgreSQL single-row insert", 1)
	})
}

// compareIngestion starts both systems empty, which is the best case for PostgreSQL's index.
func (b *benchmarkRunner) compareIngestion(
	ctx context.Context,
	cluster *postgresCluster,
	load ingestLoad,
	peerLabel string,
	targetRatio float64,
) error {
	dataset, err := b.loadStandardDataset(ctx, b.requestCount)
	if err != nil {
		return err
	}
	var ownSample, peerSample measurementSample
	for range b.runCount {
		store, err := b.newStore(ctx, dataset)
		if err != nil {
			return err
		}
		err = store.withServer(ctx, func(server *serverProcess) error {
			if _, err := server.timeReport(ctx, "usage", nil); err != nil { // Wait for startup to complete.
				return err
			}
			throughput, _, err := load.sendRequests(ctx, func(_ int, batch requestBatch) error {
				_, err := server.postBatch(ctx, batch)
				return err
			})
			ownSample = append(ownSample, throughput)
			if err != nil {
				return err
			}
			return server.verifyTotals(ctx, usageTotals{})
		})
		if err != nil {
			return err
		}
		if cluster != nil {
			throughput, err := cluster.measureIngestion(ctx, load)
			peerSample = append(peerSample, throughput)
			if err != nil {
				return err
			}
		}
	}
	b.addPassedCheck("After each ingestion run, the request count and token sums stored are those acknowledged")
	b.addComparison(
		fmt.Sprintf(
			"Durable HTTP ingestion, %s a call, %d at a time",
			formatThousands(int64(load.batchSize)),
			load.connectionCount,
		),
		unitPerSecond,
		ownSample,
		peerLabel,
		peerSample,
		targetRatio,
	)
	return nil
}
