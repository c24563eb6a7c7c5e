package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"tokenmargin/internal/apiclient"
	"tokenmargin/internal/app"
	"tokenmargin/internal/money"
	"tokenmargin/internal/plaintext"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

type exportCommand struct {
	File string `arg:"" help:"The Parquet file to write, or - for standard output."`
	periodFlags
}

func (cmd *exportCommand) Run(session *commandSession) error {
	if slices.Contains([]string{".csv", ".tsv", ".json", ".jsonl", ".xlsx"}, strings.ToLower(filepath.Ext(cmd.File))) {
		return usageError{
			error: usererror.Newf(
				"export writes Parquet, so name the file .parquet rather than %s; report --format writes the other formats",
				filepath.Ext(cmd.File),
			),
		}
	}
	return (&outputFlags{Output: cmd.File}).fetchToOutput(
		session,
		true,
		http.MethodGet,
		"/api/v1/export",
		cmd.buildPeriodQuery(),
		nil,
	)
}

type importsCommand struct{ rowFlags }

func (cmd *importsCommand) Run(session *commandSession) error {
	return cmd.fetchRows(session, http.MethodGet, "/api/v1/imports", url.Values{}, nil)
}

type undoCommand struct {
	Import int64 `arg:"" help:"The import's number, as the imports command lists it."`
}

func (cmd *undoCommand) Run(session *commandSession) error {
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		var record store.Import
		err := client.DecodeResponse(&record, http.MethodDelete, fmt.Sprint("/api/v1/imports/", cmd.Import), nil, nil)
		if err == nil {
			fmt.Fprintf(
				session.stdout,
				"Import %d (%s) is undone.\n",
				record.ID,
				plaintext.EscapeControlCharacters(record.Name),
			)
		}
		return err
	})
}

type timeZoneCommand struct {
	Name string `arg:"" help:"An IANA name, such as Europe/Berlin."`
}

func (cmd *timeZoneCommand) Run(session *commandSession) error {
	if _, err := app.LoadZone(cmd.Name); err != nil {
		return usageError{error: err}
	}
	return session.withClient(mayCreate, func(client *apiclient.Client) error {
		return client.CopyResponse(
			io.Discard,
			http.MethodPost,
			"/api/v1/time-zone",
			url.Values{"name": {cmd.Name}},
			nil,
		)
	})
}

type currencyCommand struct {
	Code string `arg:"" help:"An ISO 4217 code, such as EUR. Import its exchange rates first."`
}

func (cmd *currencyCommand) Run(session *commandSession) error {
	if _, err := money.ParseCurrency(cmd.Code); err != nil {
		return usageError{error: err}
	}
	return session.withClient(mayCreate, func(client *apiclient.Client) error {
		return client.CopyResponse(io.Discard, http.MethodPost, "/api/v1/currency", url.Values{"code": {cmd.Code}}, nil)
	})
}
