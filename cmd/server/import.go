package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"tokenmargin/analytics/report"
	"tokenmargin/analytics/report/export"
	"tokenmargin/internal/apiclient"
	"tokenmargin/internal/app"
	"tokenmargin/internal/plaintext"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/api"
)

// maxPrintedRejections is the maximum number of rejected rows printed per file.
const maxPrintedRejections = 20

type importCommand struct {
	Files []string `arg:"" name:"file" help:"Files, folders, or - for standard input."`

	Kind               string   `help:"What the files hold, if not what they seem to: usage, prices, plans, subscriptions, customers, invoices, bill, costs or rates."`
	Map                []string `help:"Read a field from a column, or from a dotted path in JSON." placeholder:"FIELD=COLUMN" sep:"none"`
	Set                []string `help:"Give a field to the records that lack it." placeholder:"FIELD=VALUE" sep:"none"`
	CustomerFrom       string   `help:"What stands in for a missing customer_id: user, team or key."`
	InputIncludesCache *bool    `help:"Whether input_tokens already holds the cache counts: --input-includes-cache=true or =false."`
	DateOrder          string   `help:"How to read 3/4/2026: dmy or mdy."`
	Decimal            string   `help:"The decimal mark, where 1,234 could be either: point or comma."`
	TimeZone           string   `help:"The zone of times that name none. The default is UTC."`
	Overlap            string   `help:"Which rows count where the file differs from stored ones, or may repeat them: stored, new or both."`
	DryRun             bool     `help:"Read and count, but store nothing."`
	JSON               bool     `help:"Print the counts as one JSON object."`
}

func (cmd *importCommand) buildQuery() url.Values {
	query := url.Values{
		"kind":          {cmd.Kind},
		"map":           cmd.Map,
		"set":           cmd.Set,
		"customer_from": {cmd.CustomerFrom},
		"date_order":    {cmd.DateOrder},
		"decimal":       {cmd.Decimal},
		"time_zone":     {cmd.TimeZone},
		"overlap":       {cmd.Overlap},
		"dry_run":       {strconv.FormatBool(cmd.DryRun)},
	}
	if cmd.InputIncludesCache != nil {
		query.Set("input_includes_cache", strconv.FormatBool(*cmd.InputIncludesCache))
	}
	return query
}

// Validate reports an invalid option as a usage error.
func (cmd *importCommand) Validate() error {
	_, err := app.ParseImportOptions(cmd.buildQuery())
	return err
}

func (cmd *importCommand) Run(session *commandSession) error {
	combinedResponse := api.ImportResponse{Files: []app.ImportResult{}}
	err := cmd.importFiles(session, &combinedResponse)
	rejectedFileCount := 0
	for _, importResult := range combinedResponse.Files {
		if len(importResult.Problems) > 0 {
			rejectedFileCount++
		}
	}
	if cmd.JSON {
		err = errors.Join(err, json.NewEncoder(session.stdout).Encode(combinedResponse))
	} else if len(combinedResponse.Files) > 1 && err == nil {
		summary := (&app.ImportResult{ImportCounts: combinedResponse.ImportCounts}).FormatCounts()
		if rejectedFileCount > 0 {
			summary += "; " + report.FormatPlural(rejectedFileCount, "file") + " refused"
		}
		fmt.Fprintln(session.stdout, "In all:", summary)
	}
	switch {
	case err != nil:
		return err
	case rejectedFileCount > 0:
		return exitStatus(exitFailed)
	case combinedResponse.Rejected > 0:
		return exitStatus(exitRejected)
	}
	return nil
}

func (cmd *importCommand) importFiles(session *commandSession, combinedResponse *api.ImportResponse) error {
	files, skippedPaths, err := expandPaths(cmd.Files, session.dataDirectory)
	if err != nil {
		return err
	}
	if cmd.DryRun && !store.IsDataDirectory(session.dataDirectory) { // A dry run must not create the data directory.
		session.dataDirectory, err = os.MkdirTemp("", "tokenmargin-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(session.dataDirectory)
	}
	err = session.withClient(mayCreate, func(client *apiclient.Client) error {
		for _, batch := range groupIntoBatches(files) {
			results, err := cmd.uploadBatch(session, client, batch)
			if session.ctx.Err() != nil && err != nil {
				return usererror.Newf("interrupted; importing %s again is safe", batch.getName())
			} else if err != nil {
				results = []app.ImportResult{{Name: batch.getName(), Problems: usererror.List{err.Error()}}}
			}
			for _, importResult := range results {
				combinedResponse.AddResult(importResult)
				cmd.printResult(session, &importResult)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if len(skippedPaths) > 0 {
		fmt.Fprintln(
			session.stderr,
			plaintext.EscapeControlCharacters(
				fmt.Sprintf("Passed over %s, for not ending in %s. Name a file to have it read.",
					formatTruncatedList(skippedPaths), strings.Join(dataExtensions, " ")),
			),
		)
	}
	if !slices.ContainsFunc(combinedResponse.Files, func(importResult app.ImportResult) bool {
		return importResult.SkipReason == ""
	}) {
		return app.NewNothingToImportError(formatTruncatedList(cmd.Files), nil)
	}
	return nil
}

func (cmd *importCommand) uploadBatch(
	session *commandSession,
	client *apiclient.Client,
	batch fileBatch,
) ([]app.ImportResult, error) {
	query := cmd.buildQuery()
	input := session.stdin
	switch {
	case len(batch) > 1:
		archive := batch.openTarStream()
		defer archive.Close()
		query["in_folder"] = []string{"true"}
		query["together"] = []string{"true"}
		input = archive
	case batch[0].path == "-":
		query.Set("name", "standard input")
	default:
		file, err := os.Open(batch[0].path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		defer showProgress(session, file)()
		query["name"] = []string{batch[0].path}
		query["in_folder"] = []string{strconv.FormatBool(batch[0].isFromDirectory)}
		input = file
	}
	var response api.ImportResponse
	err := client.DecodeResponse(&response, http.MethodPost, "/api/v1/imports", query, input)
	return response.Files, err
}

// showProgress polls the offset of file instead of wrapping it, so that readers still receive an *os.File.
func showProgress(session *commandSession, file *os.File) (stop func()) {
	info, err := file.Stat()
	if err != nil || !term.IsTerminal(int(os.Stderr.Fd())) || !info.Mode().IsRegular() || info.Size() == 0 {
		return func() {}
	}
	progressBar := progressbar.NewOptions64(
		info.Size(),
		progressbar.OptionSetWriter(session.stderr),
		progressbar.OptionShowBytes(true),
		progressbar.OptionSetDescription(plaintext.EscapeControlCharacters(info.Name())),
		progressbar.OptionClearOnFinish(),
	)
	stopSignal := make(chan struct{})
	stoppedSignal := make(chan struct{})
	go func() {
		defer close(stoppedSignal)
		for {
			select {
			case <-stopSignal:
				_ = progressBar.Finish()
				return
			case <-time.After(200 * time.Millisecond):
				if offset, err := file.Seek(0, io.SeekCurrent); err == nil {
					_ = progressBar.Set64(min(offset, info.Size()-1))
				}
			}
		}
	}()
	return func() {
		close(stopSignal)
		<-stoppedSignal
	}
}

func (cmd *importCommand) printResult(session *commandSession, importResult *app.ImportResult) {
	if len(importResult.Problems) > 0 {
		printErrors(session.stderr, append(importResult.Problems, "nothing of "+importResult.Name+" was stored"))
		if !cmd.JSON {
			printConflictExamples(session.stderr, importResult.OverlapConflicts)
		}
		return
	}
	printLine := func(out io.Writer, format string, args ...any) {
		fmt.Fprintln(out, plaintext.EscapeControlCharacters(fmt.Sprintf(format, args...)))
	}
	if importResult.SkipReason != "" && !cmd.JSON {
		printLine(session.stdout, "%s: passed over, as %s", importResult.Name, importResult.SkipReason)
	} else if !cmd.JSON {
		outcome := fmt.Sprintf("import %d", importResult.ID)
		if cmd.DryRun {
			outcome = "dry run, nothing stored"
		}
		printLine(
			session.stdout,
			"%s: %s (%s; %s)",
			importResult.Name,
			importResult.FormatCounts(),
			importResult.FormatKind(),
			outcome,
		)
		for _, remark := range importResult.FormatSummaryLines() {
			printLine(session.stdout, "  %s", remark)
		}
	}
	for _, rejection := range importResult.Rejections[:min(len(importResult.Rejections), maxPrintedRejections)] {
		printLine(session.stderr, "  rejected: %s, %s", importResult.Name, rejection)
	}
	if importResult.Rejected > maxPrintedRejections {
		printLine(
			session.stderr,
			"  …and %s more; --json and the imports page list up to 1,000",
			report.FormatCount(importResult.Rejected-maxPrintedRejections),
		)
	}
}

// printConflictExamples prints the example rows of each overlap conflict as a table.
func printConflictExamples(out io.Writer, conflicts []app.OverlapConflict) {
	tableFormat, _ := export.FindOutputFormat("table") // "table" is always a valid format name.
	for _, conflict := range conflicts {
		fmt.Fprintln(out)
		// The command already fails, so a write error is ignored.
		_ = tableFormat.Write(out, report.NewRowsReport(conflict.Examples))
	}
}
