package app

import (
	"cmp"
	"context"
	"io"
	"reflect"
	"sync"
	"time"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/config"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

// Names of the config documents.
const (
	plansDocument         = "plans"
	subscriptionsDocument = "subscriptions"
	pricesDocument        = "prices"
	customersDocument     = "customers"
	settingsDocument      = "settings"
	billingDocument       = "invoices"
	billsDocument         = "bill"
	costsDocument         = "costs"
	ratesDocument         = "rates"
)

// configRepository keeps the stored config documents and the ledger's config equal.
type configRepository struct {
	store  *store.Store
	ledger *ledger.Ledger
	now    func() time.Time
	// editMutex is held from reading the config, or any other value that an erasure rewrites, until its modification is
	// stored.
	editMutex sync.Mutex
}

// getDocumentFields maps each document name to a pointer to the field of source that holds it.
func getDocumentFields(source *config.Source) map[string]any {
	return map[string]any{
		plansDocument:         &source.UserPlans,
		subscriptionsDocument: &source.UserSubscriptions,
		pricesDocument:        &source.Prices,
		customersDocument:     &source.UserLinks,
		settingsDocument:      &source.Settings,
		billingDocument:       &source.Billing,
		billsDocument:         &source.Bills,
		costsDocument:         &source.Costs,
		ratesDocument:         &source.ExchangeRates,
	}
}

func loadConfig(ctx context.Context, dataStore *store.Store) (*config.Config, error) {
	var source config.Source
	for name, field := range getDocumentFields(&source) {
		if err := dataStore.GetDocument(ctx, name, field); err != nil {
			return nil, describeOverflow(err, errStoredConfigOverflow)
		}
	}
	if err := loadClosedMonths(ctx, dataStore, &source); err != nil {
		return nil, err
	}
	return buildConfig(source, errStoredConfigOverflow)
}

// buildConfig derives a Config from source. It returns overflowErr if the arithmetic overflows.
func buildConfig(source config.Source, overflowErr error) (currentConfig *config.Config, err error) {
	err = catchOverflow(overflowErr, func() error {
		currentConfig = config.New(source)
		return nil
	})
	return currentConfig, err
}

// reloadConfig reloads the config after a commit, ignoring cancellation of ctx. The caller must hold editMutex.
func (r *configRepository) reloadConfig(ctx context.Context) error {
	currentConfig, err := loadConfig(context.WithoutCancel(ctx), r.store)
	if err == nil {
		r.ledger.SetConfig(currentConfig)
	}
	return err
}

// editDocument modifies one config document and records it as an import. update receives a shallow copy of the
// ConfigSource to modify and returns the document's new value. An edit that the next Open could not load is rejected.
func (r *configRepository) editDocument(
	ctx context.Context,
	record *store.Import,
	isDryRun bool,
	update func(*config.Source) (any, error),
) error {
	r.editMutex.Lock()
	defer r.editMutex.Unlock()
	source := r.ledger.GetConfig().Source
	var value any
	err := catchOverflow(errEditOverflow, func() (err error) {
		value, err = update(&source)
		return err
	})
	if err != nil {
		return err
	}
	if err := encodeStorable(io.Discard, value); err != nil {
		return describeOverflow(err, errEditOverflow)
	}
	currentConfig, err := buildConfig(source, errEditOverflow)
	if err != nil || isDryRun {
		return err
	}
	record.Kind = record.Document
	record.ImportedAt = r.now().UTC()
	if err := r.store.ImportDocument(ctx, record, value); err != nil {
		// The commit may have succeeded despite err, so reload. Return err even if the reload fails.
		_ = r.reloadConfig(ctx)
		return err
	}
	r.ledger.SetConfig(currentConfig)
	return nil
}

// undoImport reverts the import id, stores events in the same transaction, and reloads the config if it changed.
func (r *configRepository) undoImport(ctx context.Context, id int64, events ...store.AuditEvent) (store.Import, error) {
	r.editMutex.Lock()
	defer r.editMutex.Unlock()
	record, err := r.store.GetImport(ctx, id)
	if err == nil && record.Document != "" && !record.IsUndone {
		err = r.validateUndo(ctx, &record)
	}
	if err != nil {
		return record, err
	}
	record, err = r.store.UndoImport(ctx, id, events...)
	if record.Document == "" || usererror.IsUserError(err) {
		return record, err
	}
	return record, cmp.Or(err, r.reloadConfig(ctx)) // The commit may have succeeded despite err, so reload.
}

// validateUndo rejects an undo that the next Open could not load. The restored document was valid when it was stored,
// but the other documents may have changed since.
func (r *configRepository) validateUndo(ctx context.Context, record *store.Import) error {
	source := r.ledger.GetConfig().Source
	field := getDocumentFields(&source)[record.Document]
	reflect.ValueOf(field).Elem().SetZero() // Decoding would otherwise modify memory of the current config.
	if err := r.store.GetPreviousDocument(ctx, record.ID, field); err != nil {
		return describeOverflow(err, errUndoOverflow)
	}
	_, err := buildConfig(source, errUndoOverflow)
	return err
}
