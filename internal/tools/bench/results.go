//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
)

// benchmarkResults holds everything that printMarkdown writes.
type benchmarkResults struct {
	setupNotes, passedChecks, failures []string
	targetRows, limitRows              [][]string
	shapeMatrix, importerMatrix        resultMatrix
}

func (r *benchmarkResults) addSetupNote(format string, args ...any) {
	appendUnique(&r.setupNotes, format, args...)
}
func (r *benchmarkResults) addPassedCheck(format string, args ...any) {
	appendUnique(&r.passedChecks, format, args...)
}

func (r *benchmarkResults) addFailure(label string, err error) {
	logProgress("FAILED %s: %v", label, err)
	appendUnique(&r.failures, "%s: %s", label, strings.Join(strings.Fields(err.Error()), " "))
}

func appendUnique(list *[]string, format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(*list, text) {
		*list = append(*list, text)
	}
}

func formatVerdict(isMet bool) string {
	if isMet {
		return "met"
	}
	return "**missed**"
}

// addComparison adds a row that compares ownSample with peerSample. A ratio above 1 favours tokenmargin. A targetRatio
// of 0 means no target.
func (r *benchmarkResults) addComparison(
	label string,
	unit measurementUnit,
	ownSample measurementSample,
	peerLabel string,
	peerSample measurementSample,
	targetRatio float64,
) {
	var ratioText, targetText, outcome string
	if targetRatio > 0 {
		targetText = fmt.Sprintf("%g×", targetRatio)
	}
	if len(peerSample) == 0 {
		peerLabel = "not run"
	} else {
		ratio := peerSample.getMedian() / ownSample.getMedian()
		if unit == unitPerSecond {
			ratio = 1 / ratio
		}
		ratioText = formatSignificantDigits(ratio) + "×"
		if targetRatio > 0 {
			outcome = formatVerdict(ratio >= targetRatio)
		}
	}
	addRow(
		&r.targetRows,
		label,
		unit.formatSample(ownSample),
		peerLabel,
		unit.formatSample(peerSample),
		ratioText,
		targetText,
		outcome,
	)
}

// addLimit adds a row whose median must not exceed upperBound. An upperBound of 0 means no limit.
func (r *benchmarkResults) addLimit(label string, unit measurementUnit, sample measurementSample, upperBound float64) {
	var boundText, outcome string
	if upperBound > 0 {
		boundText = unit.formatValue(upperBound)
		outcome = formatVerdict(sample.getMedian() <= upperBound)
	}
	addRow(&r.limitRows, label, unit.formatSample(sample), "", "", boundText, outcome)
}

// addRatioLimit adds a row whose median must not exceed upperBound times the median of baselineSample.
func (r *benchmarkResults) addRatioLimit(label string, sample, baselineSample measurementSample, upperBound float64) {
	ratio := sample.getMedian() / baselineSample.getMedian()
	addRow(
		&r.limitRows,
		label,
		unitSeconds.formatSample(sample),
		unitSeconds.formatSample(baselineSample),
		formatSignificantDigits(ratio)+"×",
		fmt.Sprintf("%g×", upperBound),
		formatVerdict(ratio <= upperBound),
	)
}

func addRow(table *[][]string, cells ...string) {
	logProgress("  %s", strings.Join(cells, " | "))
	*table = append(*table, cells)
}

// resultMatrix is a table whose cells are set by row and column name.
type resultMatrix struct {
	columns []string
	rows    [][]string
}

func (m *resultMatrix) setCell(row, column, text string) {
	appendUnique(&m.columns, "%s", column)
	i := slices.IndexFunc(m.rows, func(cells []string) bool { return cells[0] == row })
	if i < 0 {
		i = len(m.rows)
		m.rows = append(m.rows, []string{row})
	}
	j := slices.Index(m.columns, column) + 1
	m.rows[i] = padCells(m.rows[i], j+1)
	m.rows[i][j] = text
}

func padCells(cells []string, length int) []string {
	return append(cells, make([]string, max(0, length-len(cells)))...)
}

func (b *benchmarkRunner) describeMachine() {
	memoryBytes, _ := readProcBytes("/proc/meminfo", "MemTotal") // The value is informational, so errors are ignored.
	kernelVersion, _ := runCommand(newCommand(context.Background(), "uname", "-sr"))
	b.setupNotes = slices.Insert(
		b.setupNotes,
		0,
		fmt.Sprintf(
			"%d cores of %s, %.0f GiB, %s",
			runtime.NumCPU(),
			readProcField("/proc/cpuinfo", "model name"),
			float64(memoryBytes)/(1<<30),
			cmp.Or(kernelVersion, "Linux"),
		),
	)
	b.addSetupNote(
		"Medians, with the range in brackets; `--requests %d --runs %d`. The targets were set for 10M requests",
		b.requestCount,
		b.runCount,
	)
}

func (r *benchmarkResults) printMarkdown(w io.Writer) {
	printList(w, "Setup", r.setupNotes)
	printTable(w, "Against the peers", []string{
		"Work",
		"tokenmargin",
		"Peer",
		"Peer's result",
		"Times better",
		"Target",
		"Verdict",
	}, r.targetRows)
	printTable(w, "Limits", []string{"What", "Measured", "Against", "Ratio", "At most", "Verdict"}, r.limitRows)
	printTable(
		w,
		"Other shapes: time and peak memory",
		append([]string{"Work"}, r.shapeMatrix.columns...),
		r.shapeMatrix.rows,
	)
	printTable(
		w,
		"Importers: time and peak memory",
		append([]string{"Input"}, r.importerMatrix.columns...),
		r.importerMatrix.rows,
	)
	printList(w, "Answers checked", r.passedChecks)
	printList(w, "Failures", r.failures)
}

func printList(w io.Writer, title string, items []string) {
	if len(items) > 0 {
		fmt.Fprintf(w, "### %s\n\n- %s\n\n", title, strings.Join(items, "\n- "))
	}
}

func printTable(w io.Writer, title string, header []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(w, "### %s\n\n| %s |\n%s|\n", title, strings.Join(header, " | "), strings.Repeat("|---", len(header)))
	for _, cells := range rows {
		fmt.Fprintf(w, "| %s |\n", strings.Join(padCells(cells, len(header)), " | "))
	}
	fmt.Fprintln(w)
}
