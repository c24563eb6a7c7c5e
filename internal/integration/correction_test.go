package integration

import (
	"strings"

	"tokenmargin/internal/app"
	"tokenmargin/internal/store"
	"tokenmargin/internal/store/resolve"
)

// importCorrection imports usage whose values replace those of stored requests with the same ID.
func (f *workspaceFixture) importCorrection(text string) {
	f.t.Helper()
	results, err := f.Importer.ImportFiles(
		f.t.Context(),
		"usage.jsonl",
		strings.NewReader(text),
		app.ImportOptions{Keep: resolve.KeepNew},
	)
	f.requireNoError(err)
	f.requireNoError(results[0].Problems.ToError())
}

// sendCorrection is like importCorrection, but uses the ingest API with an admin key.
func (f *workspaceFixture) sendCorrection(text string) {
	f.t.Helper()
	_, err := f.Importer.ReceiveUsage(f.t.Context(), strings.NewReader(text), app.ImportOptions{
		Keep: resolve.KeepNew,
		Live: store.LiveOptions{IsTrusted: true},
	})
	f.requireNoError(err)
}
