// Package app implements the use cases of one company's data directory. It connects ingestion, the store and the
// reports for both the web server and the CLI.
package app

import (
	"context"
	"errors"
	"time"
	_ "time/tzdata"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/store"
)

// Workspace is an open data directory and its use cases. It is safe for concurrent use.
type Workspace struct {
	Store        *store.Store
	Ledger       *ledger.Ledger
	UsageTracker *ledger.UsageTracker
	Simulator    *simulate.Simulator
	// Now is the clock of all use cases. Replace it only while none is running.
	Now func() time.Time

	Alerts       *Alerts
	Allowances   *Allowances
	Auditor      *Auditor
	ConfigEditor *ConfigEditor
	Eraser       *Eraser
	History      *History
	Importer     *Importer
	MonthCloser  *MonthCloser
	Refresher    *Refresher
	Reports      *Reports
	Scenarios    *Scenarios
}

// Open opens a data directory, creating it if necessary.
func Open(ctx context.Context, directory string, options store.Options) (*Workspace, error) {
	valuer := &recordValuer{}
	options.CostEvaluator = valuer
	dataStore, err := store.Open(directory, options)
	if err != nil {
		return nil, err
	}
	config, err := loadConfig(ctx, dataStore)
	if err != nil {
		return nil, errors.Join(err, dataStore.Close())
	}
	usageLedger := ledger.New(dataStore, config)
	valuer.ledger.Store(usageLedger)
	return newWorkspace(dataStore, usageLedger), nil
}

func newWorkspace(dataStore *store.Store, usageLedger *ledger.Ledger) *Workspace {
	workspace := &Workspace{
		Store:        dataStore,
		Ledger:       usageLedger,
		UsageTracker: ledger.NewUsageTracker(usageLedger),
		Simulator:    simulate.NewSimulator(usageLedger),
		Now:          time.Now,
	}
	now := func() time.Time { return workspace.Now() } // Reads the field on each call, because it can be replaced.
	configs := &configRepository{store: workspace.Store, ledger: workspace.Ledger, now: now}
	workspace.Auditor = &Auditor{now: now}
	workspace.Alerts = &Alerts{
		store:     workspace.Store,
		ledger:    workspace.Ledger,
		auditor:   workspace.Auditor,
		now:       now,
		editMutex: &configs.editMutex,
	}
	workspace.Allowances = &Allowances{usageTracker: workspace.UsageTracker, now: now}
	workspace.ConfigEditor = &ConfigEditor{store: workspace.Store, ledger: workspace.Ledger, configs: configs}
	workspace.History = &History{store: workspace.Store, ledger: workspace.Ledger, configs: configs, now: now}
	workspace.Importer = &Importer{store: workspace.Store, ledger: workspace.Ledger, configs: configs, now: now}
	workspace.MonthCloser = &MonthCloser{
		store:   workspace.Store,
		ledger:  workspace.Ledger,
		configs: configs,
		auditor: workspace.Auditor,
		now:     now,
	}
	workspace.Refresher = &Refresher{
		store:        workspace.Store,
		ledger:       workspace.Ledger,
		usageTracker: workspace.UsageTracker,
		now:          now,
	}
	workspace.Reports = &Reports{ledger: workspace.Ledger, now: now}
	workspace.Scenarios = &Scenarios{
		store:     workspace.Store,
		ledger:    workspace.Ledger,
		simulator: workspace.Simulator,
		configs:   configs,
		now:       now,
	}
	workspace.Eraser = &Eraser{
		store:     workspace.Store,
		ledger:    workspace.Ledger,
		configs:   configs,
		alerts:    workspace.Alerts,
		scenarios: workspace.Scenarios,
		now:       now,
	}
	return workspace
}

// Close closes the store and unlocks the data directory.
func (w *Workspace) Close() error { return w.Store.Close() }
