package app

import (
	"context"
	"net/url"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
)

// Reports runs registered reports on the current ledger snapshot.
type Reports struct {
	ledger *ledger.Ledger
	now    func() time.Time
}

// RunReport runs the named report. query holds the parameters of analytics.ParseFilter and the report's options.
func (r *Reports) RunReport(ctx context.Context, name string, query url.Values) (result report.AnyReport, err error) {
	entry, err := registry.FindEntry(name)
	if err != nil {
		return nil, err
	}
	filter, err := analytics.ParseFilter(query)
	if err != nil {
		return nil, err
	}
	err = r.ledger.ReadSnapshot(ctx, func(snapshot *ledger.Snapshot) error {
		result, err = entry.Run(ctx, snapshot, filter, query)
		return err
	})
	return result, err
}
