package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"

	"tokenmargin/internal/apiclient"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/api"
)

type syncCommand struct {
	Stripe syncStripeCommand `cmd:"" help:"Fetch customers, prices, subscriptions, invoices and payments from Stripe."`
	Trino  syncTrinoCommand  `cmd:"" help:"Have a Trino cluster sum up a table of requests, in place of earlier sums of the period."`
}

// fetchAndImport spools the output of fetch and posts it to the import route path. It opens the data directory only
// after fetch completes, so a failed fetch stores nothing and a slow fetch blocks no other command.
func (s *commandSession) fetchAndImport(name, path string, query url.Values, fetch func(io.Writer) error) error {
	spoolFile, err := os.CreateTemp("", "tokenmargin-sync-")
	if err != nil {
		return err
	}
	// On systems that can unlink an open file, this removes it even if the process is killed.
	_ = os.Remove(spoolFile.Name())
	defer os.Remove(spoolFile.Name())
	defer spoolFile.Close()
	bufferedWriter := bufio.NewWriter(spoolFile)
	err = fetch(bufferedWriter)
	if err == nil {
		err = bufferedWriter.Flush()
	}
	if s.ctx.Err() != nil {
		return usererror.Newf("interrupted; nothing was stored")
	} else if err != nil {
		return fmt.Errorf("%w\nnothing was stored", err)
	}
	size, err := spoolFile.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	} else if size == 0 {
		fmt.Fprintln(s.stdout, name, "has nothing to import.")
		return nil
	}
	return s.withClient(mayCreate, func(client *apiclient.Client) error {
		var response api.ImportResponse
		err := client.DecodeResponse(&response, http.MethodPost, path, query, io.NewSectionReader(spoolFile, 0, size))
		if err != nil {
			return err
		}
		for _, importResult := range response.Files {
			new(importCommand).printResult(s, &importResult)
			if len(importResult.Problems) > 0 {
				return exitStatus(exitFailed)
			} else if importResult.Rejected > 0 {
				return exitStatus(exitRejected)
			}
		}
		return nil
	})
}
