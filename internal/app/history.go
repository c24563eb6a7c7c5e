package app

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

// History undoes imports and deletes stored requests.
type History struct {
	store   *store.Store
	ledger  *ledger.Ledger
	configs *configRepository
	now     func() time.Time
}

// UndoImport reverts the import id and stores events in the same transaction.
func (h *History) UndoImport(ctx context.Context, id int64, events ...store.AuditEvent) (store.Import, error) {
	return h.configs.undoImport(ctx, id, events...)
}

// DeleteOptions selects either the requests with ID or the requests of Source in [From, Until).
type DeleteOptions struct {
	ID string
	// Source is analytics.None for records without a source.
	Source string
	// From and Until are days in the workspace's time zone. Until is exclusive.
	From, Until calendar.Day
	DryRun      bool
	Actor       string
}

// ParseDeleteOptions parses the query parameters shared by the API, the history page and the CLI.
func ParseDeleteOptions(query url.Values) (DeleteOptions, error) {
	options := DeleteOptions{ID: query.Get("id"), Source: query.Get("source")}
	var userErrors usererror.List
	period, err := analytics.ParseFilter(url.Values{"from": {query.Get("from")}, "to": {query.Get("to")}})
	userErrors.AddError(err)
	options.From = period.From
	options.Until = period.Until
	switch hasPeriod := query.Get("from") != "" && query.Get("to") != ""; {
	case options.ID != "" && options.Source+query.Get("from")+query.Get("to") != "":
		userErrors.AddErrorf("id selects one request; leave out source, from and to, or leave out id")
	case options.ID == "" && (options.Source == "" || !hasPeriod):
		userErrors.AddErrorf(
			"say what to delete: an id, or a source with from and to. Records that name no source have the source %s",
			analytics.NoneKey,
		)
	}
	if text := query.Get("dry_run"); text != "" {
		options.DryRun, err = strconv.ParseBool(text)
		if err != nil {
			userErrors.AddErrorf("dry_run is %q; use true or false", text)
		}
	}
	return options, userErrors.ToError()
}

// DeletionResult holds the totals that a deletion removes.
type DeletionResult struct {
	// ImportID is the deletion's id in the import history, as passed to undo. It is 0 in a dry run.
	ImportID int64 `json:"import"`
	store.DeletionResult
	Currency money.Currency `json:"currency"`
}

// DeleteRequests excludes the selected requests from all reports. Their rows remain stored, so that the deletion can
// be undone.
func (h *History) DeleteRequests(ctx context.Context, options DeleteOptions) (DeletionResult, error) {
	config := h.ledger.GetConfig()
	selection := store.DeleteOptions{
		ID:     options.ID,
		Source: options.Source,
		Window: config.GetTimeWindow(options.From, options.Until),
		DryRun: options.DryRun,
	}
	if options.Source == analytics.NoneKey {
		selection.Source = ""
	}
	// Omit the request id, because erasure does not remove it from the history.
	record := store.Import{Name: "A request, by its id", ImportedAt: h.now().UTC(), Actor: options.Actor}
	if options.ID == "" {
		record.Name = fmt.Sprintf(
			"The requests of %s from %s to %s",
			store.FormatSourceName(selection.Source),
			options.From,
			options.Until-1,
		)
	}
	var deletion store.DeletionResult
	err := catchOverflow(errCostOverflow, func() (err error) {
		deletion, err = h.store.DeleteRows(ctx, &record, selection)
		return err
	})
	switch {
	case err != nil:
		return DeletionResult{}, err
	case deletion.RowCount == 0 && options.ID != "":
		return DeletionResult{}, usererror.Newf("no stored request has the id %q", options.ID)
	case deletion.RowCount == 0:
		return DeletionResult{}, usererror.Newf(
			"the source %q has no request from %s to %s; the usage report by source lists the sources",
			options.Source,
			options.From,
			options.Until-1,
		)
	}
	return DeletionResult{ImportID: record.ID, DeletionResult: deletion, Currency: config.Currency}, nil
}

// FormatSummary returns the request count and cost, such as "3 requests that cost $0.12".
func (d *DeletionResult) FormatSummary() string {
	text := report.FormatPlural(d.RequestCount, "request")
	switch {
	case d.Cost.IsNegative(): // The remaining duplicate records of these calls cost more.
		return text + " (the total cost rises by " + d.Currency.FormatAmount(d.Cost.Neg()) + ")"
	case d.UnpricedRequestCount <= 0:
		return text + " that cost " + d.Currency.FormatAmount(d.Cost)
	case d.UnpricedRequestCount >= d.RequestCount:
		return text + " of unknown cost"
	}
	return fmt.Sprintf(
		"%s, of which %s unpriced and the others cost %s",
		text,
		report.FormatCount(d.UnpricedRequestCount),
		d.Currency.FormatAmount(d.Cost),
	)
}

// DescribeRemaining describes the selected requests that are still counted through a duplicate record. It returns ""
// if there are none.
func (d *DeletionResult) DescribeRemaining() string {
	if d.RemainingRequestCount == 0 {
		return ""
	}
	text := fmt.Sprintf(
		"Logged a second time, and so still counted: %s.",
		report.FormatPlural(d.RemainingRequestCount, "request"),
	)
	if len(d.RemainingIDs) > 0 {
		text += " The other records' ids include " + strings.Join(d.RemainingIDs, ", ") + "."
	}
	return text
}
