package main

import (
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"

	"tokenmargin/internal/apiclient"
	"tokenmargin/internal/app"
	"tokenmargin/internal/plaintext"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/action"
)

type monthsCommand struct{ rowFlags }

func (cmd *monthsCommand) Run(session *commandSession) error {
	return cmd.fetchRows(session, http.MethodGet, "/api/v1/months", url.Values{}, nil)
}

type monthArgument struct {
	Month string `arg:"" help:"The month, as 2026-03."`
}

func (a monthArgument) buildQuery() (url.Values, error) {
	month, err := app.ParseMonth(a.Month)
	if err != nil {
		return nil, usageError{error: err}
	}
	return url.Values{"month": {month.String()}}, nil
}

type closeCommand struct{ monthArgument }

func (cmd *closeCommand) Run(session *commandSession) error {
	query, err := cmd.buildQuery()
	if err != nil {
		return err
	}
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		var closing action.Closing
		if err := client.DecodeResponse(&closing, http.MethodPost, "/api/v1/closings", query, nil); err != nil {
			return err
		}
		fmt.Fprintln(session.stdout, closing)
		for _, check := range closing.Checks {
			fmt.Fprintln(session.stdout, "Note:", plaintext.EscapeControlCharacters(check.Text))
		}
		return nil
	})
}

type reopenCommand struct{ monthArgument }

func (cmd *reopenCommand) Run(session *commandSession) error {
	query, err := cmd.buildQuery()
	if err != nil {
		return err
	}
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		if err := client.CopyResponse(session.stdout, http.MethodDelete, "/api/v1/closings", query, nil); err != nil {
			return err
		}
		fmt.Fprintf(
			session.stdout,
			"Reopened %s. Reports now show it as today's data and prices have it.\n",
			query.Get("month"),
		)
		return nil
	})
}

type packCommand struct {
	monthArgument
	Format   string `help:"xlsx, or html for the page to print. The default is the ending of --output, or xlsx." enum:"xlsx,html," default:"" placeholder:"FORMAT"`
	Restated bool   `help:"Show closed months as today's data and prices have them."`
	outputFlags
}

func (cmd *packCommand) Run(session *commandSession) error {
	query, err := cmd.buildQuery()
	if err != nil {
		return err
	}
	format := cmd.resolveFormat(cmd.Format, "html")
	extension := strings.ToLower(filepath.Ext(cmd.Output))
	if cmd.Format == "" && (extension == ".pdf" || extension == ".csv" || extension == ".json") {
		return usageError{
			error: usererror.Newf(
				"the pack is a workbook or a page, so name the file .xlsx or .html rather than %s; for a PDF, print the page from a browser",
				extension,
			),
		}
	} else if format != "html" {
		format = "xlsx"
	}
	query["format"] = []string{format}
	query["restated"] = []string{fmt.Sprint(cmd.Restated)}
	return cmd.fetchToOutput(session, format == "xlsx", http.MethodGet, "/api/v1/pack", query, nil)
}
