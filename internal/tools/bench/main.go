//go:build linux

// Command bench times tokenmargin against ClickHouse and PostgreSQL, verifies that their results match, and prints
// Markdown. README.md describes the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// benchmarkRunner holds the options and accumulated results of one invocation.
type benchmarkRunner struct {
	directory                           string
	requestCount                        int64
	largeRequestCount, wideRequestCount int64
	runCount                            int
	shouldRunPeers                      bool

	binaryPath, binaryHash string
	// peerImportSample holds ClickHouse's JSON Lines import timings, which two result rows share.
	peerImportSample measurementSample
	benchmarkResults
}

// benchmarkSection is a benchmark that --only can select.
type benchmarkSection struct {
	group, name string
	run         func(*benchmarkRunner, context.Context) error
}

func listSections() []benchmarkSection {
	sections := []benchmarkSection{
		{group: "targets", name: "import-jsonl", run: newImportBenchmark(jsonLinesFormat)},
		{group: "targets", name: "import-csv", run: newImportBenchmark(csvFormat)},
		{group: "targets", name: "import-parquet", run: newImportBenchmark(parquetFormat)},
		{group: "targets", name: "import-server", run: (*benchmarkRunner).benchmarkServerImport},
		{group: "targets", name: "import-again", run: (*benchmarkRunner).benchmarkReimport},
		{group: "targets", name: "dashboards", run: (*benchmarkRunner).benchmarkDashboards},
		{group: "targets", name: "what-if", run: (*benchmarkRunner).benchmarkSimulation},
		{group: "targets", name: "optimizer", run: (*benchmarkRunner).benchmarkOptimizer},
		{group: "targets", name: "levers", run: (*benchmarkRunner).benchmarkLevers},
		{group: "targets", name: "ingest-batches", run: (*benchmarkRunner).benchmarkBatchIngestion},
		{group: "targets", name: "ingest-singly", run: (*benchmarkRunner).benchmarkSingleIngestion},
		{group: "targets", name: "disk", run: (*benchmarkRunner).benchmarkDiskUsage},
		{group: "limits", name: "memory", run: (*benchmarkRunner).benchmarkMemory},
		{group: "limits", name: "scaling", run: (*benchmarkRunner).benchmarkImportScaling},
		{group: "limits", name: "start-up", run: (*benchmarkRunner).benchmarkStartup},
		{group: "limits", name: "add", run: (*benchmarkRunner).benchmarkAppendAndReport},
		{group: "limits", name: "busy", run: (*benchmarkRunner).benchmarkDashboardsUnderLoad},
		{group: "limits", name: "allowance", run: (*benchmarkRunner).benchmarkAllowance},
		{group: "limits", name: "price", run: (*benchmarkRunner).benchmarkPriceChange},
		{group: "limits", name: "files", run: (*benchmarkRunner).benchmarkFileCount},
		{group: "large", name: "large", run: (*benchmarkRunner).benchmarkLargeDataset},
	}
	for _, shape := range datasetShapes {
		sections = append(sections, benchmarkSection{
			group: "wide",
			name:  "wide-" + shape.name,
			run:   shape.runBenchmark,
		})
	}
	return append(sections, benchmarkSection{
		group: "wide",
		name:  "wide-importers",
		run:   (*benchmarkRunner).benchmarkImporters,
	})
}

// selectSections returns the sections that match selection, a comma-separated list of groups, names and name prefixes.
func selectSections(selection string) (selectedSections []benchmarkSection, err error) {
	selectors := strings.Split(selection, ",")
	matchesSelector := func(section benchmarkSection, selector string) bool {
		return selector == section.group || selector == section.name || strings.HasPrefix(section.name, selector+"-")
	}
	for _, selector := range selectors {
		if !slices.ContainsFunc(listSections(), func(section benchmarkSection) bool {
			return matchesSelector(section, selector)
		}) {
			return nil, fmt.Errorf("there is no section %q; the sections are:%s", selector, formatSectionList())
		}
	}
	return slices.DeleteFunc(listSections(), func(section benchmarkSection) bool {
		return !slices.ContainsFunc(selectors, func(selector string) bool { return matchesSelector(section, selector) })
	}), nil
}

func formatSectionList() string {
	var list strings.Builder
	group := ""
	for _, section := range listSections() {
		if section.group != group {
			group = section.group
			list.WriteString("\n  " + group + ":")
		}
		list.WriteString(" " + section.name)
	}
	return list.String()
}

func main() {
	if err := runBenchmarks(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func runBenchmarks() error {
	runner := &benchmarkRunner{}
	flag.StringVar(
		&runner.directory,
		"dir",
		filepath.Join(os.TempDir(), "tokenmargin-bench"),
		"the work directory; its data and peers are reused",
	)
	flag.Int64Var(
		&runner.requestCount,
		"requests",
		10_000_000,
		"about how many requests; large takes ten times as many, and wide a fifth",
	)
	flag.IntVar(&runner.runCount, "runs", 3, "how often to repeat each measurement")
	selection := flag.String(
		"only",
		"targets,limits",
		"groups or sections, separated by commas:"+formatSectionList()+"\n",
	)
	shouldSkipPeers := flag.Bool("no-peers", false, "time tokenmargin alone")
	flag.Parse()
	if runner.requestCount < 100_000 || runner.runCount < 1 || flag.NArg() > 0 {
		return errors.New("give --requests of 100000 or more, --runs of 1 or more, and only flags")
	}
	runner.shouldRunPeers = !*shouldSkipPeers
	runner.largeRequestCount = runner.requestCount * 10
	runner.wideRequestCount = runner.requestCount / 5
	selectedSections, err := selectSections(*selection)
	if err != nil {
		return err
	}
	runner.directory, err = filepath.Abs(runner.directory)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	releaseLock, err := runner.lockDirectory()
	if err != nil {
		return err
	}
	defer releaseLock()
	if err := runner.buildBinary(ctx); err != nil {
		return err
	}
	for _, section := range selectedSections {
		start := time.Now()
		if err := section.run(runner, ctx); ctx.Err() != nil {
			runner.addFailure(section.name, errors.New("interrupted"))
			break
		} else if err != nil {
			runner.addFailure(section.name, err)
		}
		logProgress("%s took %.0f s", section.name, time.Since(start).Seconds())
	}
	runner.describeMachine()
	runner.printMarkdown(os.Stdout)
	if len(runner.failures) > 0 {
		return fmt.Errorf("%d failed", len(runner.failures))
	}
	return nil
}

func logProgress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
