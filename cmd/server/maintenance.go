package main

import (
	"fmt"
	"net/http"
	"net/url"
	"os"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/apiclient"
	"tokenmargin/internal/app"
	"tokenmargin/internal/plaintext"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

type verifyCommand struct{}

func (verifyCommand) Run(session *commandSession) error {
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		var verificationResult store.VerificationResult
		err := client.DecodeResponse(&verificationResult, http.MethodPost, "/api/v1/verifications", nil, nil)
		if err != nil {
			return err
		}
		for _, path := range verificationResult.RebuiltFiles {
			fmt.Fprintln(session.stdout, "Rebuilt", plaintext.EscapeControlCharacters(path))
		}
		if len(verificationResult.DamageMessages) > 0 {
			return usererror.List(verificationResult.DamageMessages)
		}
		fmt.Fprintf(
			session.stdout,
			"No damage: %s in %s.\n",
			report.FormatPlural(verificationResult.Requests, "request"),
			report.FormatPlural(verificationResult.FileCount, "Parquet file"),
		)
		return nil
	})
}

type backupCommand struct {
	File string `arg:"" help:"The tar file to write, or - for standard output."`
}

func (cmd *backupCommand) Run(session *commandSession) error {
	return (&outputFlags{Output: cmd.File}).fetchToOutput(session, true, http.MethodGet, "/api/v1/backup", nil, nil)
}

type restoreCommand struct {
	File string `arg:"" help:"A file that backup wrote, or - for standard input."`
}

// Run does not use the API, because the data directory does not exist yet.
func (cmd *restoreCommand) Run(session *commandSession) error {
	input := session.stdin
	if cmd.File != "-" {
		file, err := os.Open(cmd.File)
		if err != nil {
			return usererror.Newf("%v; check the path", err)
		}
		defer file.Close()
		input = file
	}
	if err := store.RestoreBackup(session.ctx, session.dataDirectory, input); err != nil {
		return err
	}
	fmt.Fprintln(session.stdout, "Restored to", plaintext.EscapeControlCharacters(session.dataDirectory))
	return nil
}

type eraseCommand struct {
	Customer string `arg:"" help:"The customer's id."`
	Yes      bool   `help:"Confirm: an erasure cannot be undone."`
}

func (cmd *eraseCommand) Run(session *commandSession) error {
	if !cmd.Yes {
		return usageError{
			error: usererror.Newf(
				"erasing %q removes its ids, names and tags for good, and keeps its usage and revenue under a pseudonym; add --yes to do it",
				cmd.Customer,
			),
		}
	}
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		var erasure app.ErasureResult
		err := client.DecodeResponse(
			&erasure,
			http.MethodPost,
			"/api/v1/erasures",
			url.Values{"customer": {cmd.Customer}},
			nil,
		)
		if err != nil {
			return err
		}
		fmt.Fprintf(
			session.stdout,
			"Erased. Its %s and its revenue now belong to %s.\n",
			report.FormatPlural(erasure.RecordCount, "record"),
			erasure.Pseudonym,
		)
		for _, name := range erasure.RemainingNames {
			fmt.Fprintf(
				session.stdout,
				"Not erased, since figures depend on it: %s.\n",
				plaintext.EscapeControlCharacters(name),
			)
		}
		for _, source := range erasure.ReimportWarnings {
			fmt.Fprintln(session.stdout, plaintext.EscapeControlCharacters(source))
		}
		fmt.Fprintln(session.stdout, "Earlier backups and exports still hold the identifiers.")
		return nil
	})
}
