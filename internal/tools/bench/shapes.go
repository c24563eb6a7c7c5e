//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"tokenmargin/sample-data/generator"
)

// datasetShape is a variant of the standard dataset that differs in one property.
type datasetShape struct {
	name, title  string
	modifyConfig func(*generator.Config)
}

var datasetShapes = []datasetShape{
	{name: "standard", title: "Standard", modifyConfig: func(*generator.Config) {}},
	{
		name:  "customers",
		title: "Many customers",
		modifyConfig: func(config *generator.Config) {
			config.CustomerCount = int(min(1_000_000, config.RequestCount/2))
		},
	},
	{name: "models", title: "500 models", modifyConfig: func(config *generator.Config) { config.ModelCount = 500 }},
	{
		name:         "whale",
		title:        "One customer has half",
		modifyConfig: func(config *generator.Config) { config.HasDominantCustomer = true },
	},
	{
		name:         "shuffled",
		title:        "Shuffled times",
		modifyConfig: func(config *generator.Config) { config.ShouldShuffle = true },
	},
	{name: "years", title: "Three years", modifyConfig: func(config *generator.Config) { config.MonthCount = 36 }},
	{
		name:         "detailed",
		title:        "Every field",
		modifyConfig: func(config *generator.Config) { config.OmitDetails = false },
	},
	{name: "prompts", title: "20 KB records", modifyConfig: func(config *generator.Config) {
		config.PromptBytes = 20_000
		config.OmitDetails = false
		config.RequestCount /= 40
	}},
}

// runBenchmark times each step once and fills the shape's column. A failed step does not stop the remaining steps.
func (s datasetShape) runBenchmark(runner *benchmarkRunner, ctx context.Context) error {
	config := newStandardConfig(runner.wideRequestCount)
	s.modifyConfig(&config)
	dataset, err := runner.loadDataset(ctx, s.name, config)
	if err != nil {
		return err
	}
	inputFormat := jsonLinesFormat
	if !config.OmitDetails {
		inputFormat = taggedLinesFormat
	}
	path, err := dataset.preloadFile(ctx, inputFormat)
	if err != nil {
		return err
	}
	setCell := func(row string, cell any) { runner.shapeMatrix.setCell(row, s.title, fmt.Sprint(cell)) }
	setCell("Requests", formatThousands(dataset.Totals.RequestCount))
	setCell("Customers", formatThousands(int64(config.CustomerCount)))
	store, err := runner.createEmptyStore()
	if err != nil {
		return err
	}
	plansImportCost, err := store.importPlansAndSubscriptions(ctx, dataset)
	if err != nil {
		return err
	}
	setCell("Import plans and subscriptions", plansImportCost)
	syncFileSystems()
	result, err := store.timeImportAndReport(ctx, dataset, path, importCounts{Accepted: dataset.Totals.RequestCount})
	if err != nil {
		return err
	}
	runner.addPassedCheck("On each shape, the request count and token sums are the generator's")
	setCell("Import JSON Lines", result.importCost)
	setCell("First report, as a command", result.reportCost)
	err = runner.timeSteps(ctx, s, store, "Start the server, to its first report", buildUsageSteps(dataset.Example))
	if err != nil {
		return err
	}
	if config.CustomerCount <= maxInvoicedCustomers {
		if err := runner.timeFinance(ctx, s, store, dataset, buildFinanceSteps(config.EndMonth)); err != nil {
			return err
		}
	}
	return runner.timeMaintenanceCommands(ctx, store, dataset, setCell)
}

// maxInvoicedCustomers keeps the invoice count within a workspace's limit.
const maxInvoicedCustomers = 500_000

func (b *benchmarkRunner) timeFinance(
	ctx context.Context,
	shape datasetShape,
	store dataStore,
	dataset *benchmarkDataset,
	steps []benchmarkStep,
) error {
	for _, format := range financeFormats {
		path, err := dataset.preloadFile(ctx, format)
		if err != nil {
			return err
		}
		cost, err := store.timeCommand(ctx, nil, "import", path)
		if err != nil {
			return err
		}
		b.shapeMatrix.setCell("Import "+format.title, shape.title, fmt.Sprint(cost))
	}
	return b.timeSteps(ctx, shape, store, "Start the server with invoices, to its first report", steps)
}

// timeSteps starts a server and adds a row for startup and for each step.
func (b *benchmarkRunner) timeSteps(
	ctx context.Context,
	shape datasetShape,
	store dataStore,
	startupLabel string,
	steps []benchmarkStep,
) error {
	startupStep := benchmarkStep{
		title: startupLabel,
		measure: func(ctx context.Context, server *serverProcess) (time.Duration, error) {
			elapsed, err := server.timeReport(ctx, "usage", nil)
			return server.startupDuration + elapsed, err
		},
	}
	return store.withServer(ctx, func(server *serverProcess) error {
		for _, step := range append([]benchmarkStep{startupStep}, steps...) {
			cost, err := server.measureStep(ctx, step)
			b.shapeMatrix.setCell(step.title, shape.title, fmt.Sprint(cost))
			if ctx.Err() != nil {
				return ctx.Err()
			} else if err != nil {
				b.shapeMatrix.setCell(step.title, shape.title, "**failed**")
				b.addFailure(shape.title+", "+step.title, err)
			}
		}
		return nil
	})
}

var financeFormats = []fileFormat{
	{title: "Stripe's invoices", fileName: "stripe.jsonl", write: (*generator.Company).WriteInvoices},
	{title: "other costs", fileName: "costs.yaml", write: (*generator.Company).WriteCosts},
	{title: "the providers' bills", fileName: "provider-bills.json", write: (*generator.Company).WriteBill},
}

// taggedLinesFormat adds a tag to each request, because the generator produces none.
var taggedLinesFormat = fileFormat{
	fileName: "tagged.jsonl",
	write: func(company *generator.Company, w io.Writer) error {
		reader, writer := io.Pipe()
		defer reader.Close()
		go func() { writer.CloseWithError(company.WriteUsage(writer)) }()
		scanner := bufio.NewScanner(reader)
		for n := 0; scanner.Scan(); n++ {
			_, err := fmt.Fprintf(w, `{"tags":{"squad":"squad-%d"},%s`+"\n", n%8, scanner.Bytes()[len("{"):])
			if err != nil {
				return err
			}
		}
		return scanner.Err()
	},
}

// timeMaintenanceCommands times the commands that read or rewrite the entire store. Afterwards the store contains no
// usage.
func (b *benchmarkRunner) timeMaintenanceCommands(
	ctx context.Context,
	store dataStore,
	dataset *benchmarkDataset,
	setCell func(row string, cell any),
) error {
	directory, err := b.createScratchDirectory("backup")
	if err != nil {
		return err
	}
	archivePath := filepath.Join(directory, "all.tar")
	restoredStore := dataStore{binaryPath: store.binaryPath, directory: filepath.Join(directory, "restored")}
	for _, command := range []struct {
		store dataStore
		args  []string
	}{
		{store: store, args: []string{"verify"}},
		{store: store, args: []string{"backup", archivePath}},
		{store: restoredStore, args: []string{"restore", archivePath}},
		{store: restoredStore, args: []string{"erase", dataset.Example.CustomerID, "--yes"}},
		{store: store, args: []string{"undo", "3"}}, // Imports 1 and 2 are the plans and subscriptions.
	} {
		cost, err := command.store.timeCommand(ctx, nil, command.args...)
		if err != nil {
			return err
		}
		setCell("Command `"+command.args[0]+"`", cost)
	}
	b.addPassedCheck("A restored backup has the same sums after an erasure, and an undone import leaves none")
	_, restoredErr := restoredStore.verifyTotals(ctx, dataset.Totals)
	_, err = store.verifyTotals(ctx, usageTotals{})
	return errors.Join(restoredErr, err)
}

// measureStep returns the step's duration and the server's peak memory during it, including memory allocated earlier.
func (p *serverProcess) measureStep(ctx context.Context, step benchmarkStep) (resourceCost, error) {
	if err := resetPeakMemory(p.cmd.Process.Pid); err != nil {
		return resourceCost{}, err
	}
	elapsed, err := step.measure(ctx, p)
	peakBytes, peakErr := p.getPeakMemory()
	return resourceCost{elapsed: elapsed, peakBytes: peakBytes}, errors.Join(err, peakErr)
}
