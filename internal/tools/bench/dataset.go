//go:build linux

package main

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/parquet-go/parquet-go"

	"tokenmargin/internal/calendar"
	"tokenmargin/sample-data/generator"
)

// benchmarkDataset is a generated company. Its files are written on first use.
type benchmarkDataset struct {
	directory string
	config    generator.Config
	// cacheKey depends on the config and the generator's output, so that stale files are regenerated.
	cacheKey string
	datasetFacts
}

// datasetFacts holds values computed directly from the generator, independently of any engine.
type datasetFacts struct {
	Totals usageTotals
	Models []modelTier
	// Example is a request with a non-empty CustomerID.
	Example usageRequest
}

type modelTier struct{ Provider, Model, Tier string }

func newStandardConfig(requestCount int64) generator.Config {
	return generator.Config{
		Seed:          1,
		CustomerCount: 50_000,
		RequestCount:  requestCount,
		MonthCount:    6,
		EndMonth:      calendar.NewDay(2026, time.September, 1).GetMonth(),
		OmitDetails:   true,
	}
}

func (b *benchmarkRunner) loadStandardDataset(ctx context.Context, requestCount int64) (*benchmarkDataset, error) {
	dataset, err := b.loadDataset(ctx, "standard", newStandardConfig(requestCount))
	if err == nil {
		b.addSetupNote(
			"Data at %s: %s requests of %s customers over %d months",
			formatCompactCount(requestCount),
			formatThousands(dataset.Totals.RequestCount),
			formatThousands(int64(dataset.config.CustomerCount)),
			dataset.config.MonthCount,
		)
	}
	return dataset, err
}

func (b *benchmarkRunner) loadDataset(
	ctx context.Context,
	name string,
	config generator.Config,
) (*benchmarkDataset, error) {
	dataset := &benchmarkDataset{
		directory: b.joinPath("data", fmt.Sprintf("%s-%d", name, config.RequestCount)),
		config:    config,
	}
	probeConfig := config
	digest := sha256.New()
	probeConfig.CustomerCount = 100
	probeConfig.RequestCount = 1000
	company := generator.New(probeConfig)
	if err := errors.Join(
		company.WriteUsage(digest),
		company.WritePlans(digest),
		company.WriteSubscriptions(digest),
	); err != nil {
		return nil, err
	}
	dataset.cacheKey = fmt.Sprintf("%+v %x", config, digest.Sum(nil))
	path, err := dataset.ensureFile(
		ctx,
		fileFormat{fileName: "facts.json", write: func(company *generator.Company, w io.Writer) error {
			facts := computeFacts(ctx, company)
			return errors.Join(ctx.Err(), json.NewEncoder(w).Encode(facts))
		}},
	)
	if err != nil {
		return nil, err
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return dataset, json.Unmarshal(content, &dataset.datasetFacts)
}

func computeFacts(ctx context.Context, company *generator.Company) (facts datasetFacts) {
	for record := range company.IterateRecords {
		request := newUsageRequest(record)
		facts.Totals = facts.Totals.addTotals(request.getTotals())
		if facts.Totals.RequestCount%(1<<16) == 0 && ctx.Err() != nil {
			break
		}
		model := (modelTier{
			Provider: request.Provider,
			Model:    request.Model,
			Tier:     request.ServiceTier,
		})
		if !slices.Contains(facts.Models, model) {
			facts.Models = append(facts.Models, model)
		}
		if request.CustomerID != "" {
			facts.Example = request
		}
	}
	return facts
}

// fileFormat describes one way to serialize a generated company to a file.
type fileFormat struct {
	title, fileName string
	write           func(*generator.Company, io.Writer) error
	// clickHouseFormat is the name of the format in ClickHouse.
	clickHouseFormat string
	// omitsCacheWrites is true if the format reports cache writes as uncached input.
	omitsCacheWrites bool
}

var (
	jsonLinesFormat = fileFormat{
		title:            "JSON Lines",
		fileName:         "usage.jsonl",
		write:            (*generator.Company).WriteUsage,
		clickHouseFormat: "JSONEachRow",
	}
	csvFormat = fileFormat{
		title:            "CSV",
		fileName:         "usage.csv",
		write:            (*generator.Company).WriteUsageCSV,
		clickHouseFormat: "CSVWithNames",
	}
	parquetFormat = fileFormat{
		title:            "Parquet",
		fileName:         "usage.parquet",
		write:            writeParquet,
		clickHouseFormat: "Parquet",
	}
	plansFormat         = fileFormat{fileName: "plans.yaml", write: (*generator.Company).WritePlans}
	subscriptionsFormat = fileFormat{fileName: "subscriptions.csv", write: (*generator.Company).WriteSubscriptions}
)

// ensureFile generates the dataset's file in the given format unless it is cached, and returns its path.
func (d *benchmarkDataset) ensureFile(ctx context.Context, format fileFormat) (string, error) {
	path := filepath.Join(d.directory, format.fileName)
	return path, ensureCached(path, d.cacheKey, func() error {
		file, err := os.Create(path)
		if err != nil {
			return err
		}
		writer := bufio.NewWriterSize(cancellableWriter{ctx: ctx, writer: file}, 1<<20)
		return errors.Join(format.write(generator.New(d.config), writer), writer.Flush(), file.Close())
	})
}

// preloadFile calls ensureFile and reads the file into the page cache, so that the first engine measured has no extra
// disk I/O.
func (d *benchmarkDataset) preloadFile(ctx context.Context, format fileFormat) (string, error) {
	path, err := d.ensureFile(ctx, format)
	if err != nil {
		return "", err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	_, err = io.Copy(cancellableWriter{ctx: ctx, writer: io.Discard}, file)
	return path, err
}

type cancellableWriter struct {
	ctx    context.Context
	writer io.Writer
}

func (w cancellableWriter) Write(data []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.writer.Write(data)
}

// writeParquet writes many row groups, which both engines need for parallel reads.
func writeParquet(company *generator.Company, w io.Writer) error {
	writer := parquet.NewGenericWriter[usageRequest](
		w,
		parquet.Compression(&parquet.Zstd),
		parquet.MaxRowsPerRowGroup(1<<17),
	)
	rows := make([]usageRequest, 0, 4096)
	for record := range company.IterateRecords {
		rows = append(rows, newUsageRequest(record))
		if len(rows) == cap(rows) {
			if _, err := writer.Write(rows); err != nil {
				return err
			}
			rows = rows[:0]
		}
	}
	_, err := writer.Write(rows)
	return errors.Join(err, writer.Close())
}
