package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"tokenmargin/internal/apiclient"
	"tokenmargin/internal/app"
	"tokenmargin/internal/plaintext"
)

type deleteCommand struct {
	ID     string `help:"Delete the request with this id." placeholder:"ID"`
	Source string `help:"Delete this source's requests from --from to --to. Records that name none have the source '(none)'." placeholder:"SOURCE"`
	From   string `help:"The first day, as 2026-03-01, or month." placeholder:"DAY"`
	To     string `help:"The last day or month, inclusive." placeholder:"DAY"`
	Yes    bool   `help:"Delete them. Without it, the command only prints their count and cost."`
}

func (cmd *deleteCommand) getQuery() url.Values {
	return url.Values{
		"id":      {cmd.ID},
		"source":  {cmd.Source},
		"from":    {cmd.From},
		"to":      {cmd.To},
		"dry_run": {strconv.FormatBool(!cmd.Yes)},
	}
}

// Validate reports an invalid selection as a usage error.
func (cmd *deleteCommand) Validate() error {
	_, err := app.ParseDeleteOptions(cmd.getQuery())
	return err
}

func (cmd *deleteCommand) Run(session *commandSession) error {
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		var deletion app.DeletionResult
		err := client.DecodeResponse(&deletion, http.MethodPost, "/api/v1/deletions", cmd.getQuery(), nil)
		if err != nil {
			return err
		}
		if cmd.Yes {
			fmt.Fprintf(
				session.stdout,
				"Deleted %s. `tokenmargin undo %d` takes it back.\n",
				deletion.FormatSummary(),
				deletion.ImportID,
			)
		} else {
			fmt.Fprintf(session.stdout, "This would delete %s. Add --yes to do it.\n", deletion.FormatSummary())
		}
		if remainingNote := deletion.DescribeRemaining(); remainingNote != "" {
			fmt.Fprintln(session.stdout, plaintext.EscapeControlCharacters(remainingNote))
		}
		return nil
	})
}

type overlapCommand struct {
	First  string `arg:"" help:"A source, or '(none)' for records that name none."`
	Second string `arg:"" help:"The other source."`
	Count  string `required:"" enum:"auto,both,first,second" placeholder:"RULE" help:"both: they are different calls. auto: once, while the evidence holds. first, second: once, as that source logged them."`
}

func (cmd *overlapCommand) Run(session *commandSession) error {
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		query := url.Values{"first": {cmd.First}, "second": {cmd.Second}, "count": {cmd.Count}}
		return client.CopyResponse(io.Discard, http.MethodPost, "/api/v1/source-overlaps", query, nil)
	})
}
