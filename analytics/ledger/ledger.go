// Package ledger keeps each customer's daily usage, cost and revenue in memory, synchronized with the store. Reports
// and scenarios are computed from it.
package ledger

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"tokenmargin/internal/config"
	"tokenmargin/internal/money"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

// Ledger subscribes to the changes of one store. It is safe for concurrent use and loads lazily.
type Ledger struct {
	store  *store.Store
	config atomic.Pointer[config.Config]

	// refreshLock guards builder and hasCounts. Only ReadSnapshotExclusively holds it during a callback.
	refreshLock *semaphore.Weighted
	builder     *snapshotBuilder // Nil until loaded, and after a failure.
	// hasCounts is true if the builder's snapshot includes conversation and task counts.
	hasCounts bool
	// version is incremented when a refresh starts.
	version atomic.Uint64

	pinsMutex sync.Mutex
	// pinnedVersions holds the snapshot version of each active reader, in ascending order.
	pinnedVersions []uint64
}

// New returns a ledger for dataStore. A store supports only one ledger.
func New(dataStore *store.Store, config *config.Config) *Ledger {
	ledger := &Ledger{store: dataStore, refreshLock: semaphore.NewWeighted(1)}
	ledger.config.Store(config)
	return ledger
}

// GetConfig returns the current config. The caller must not modify it.
func (l *Ledger) GetConfig() *config.Config { return l.config.Load() }

// SetConfig replaces the config. The next read reprices all history.
func (l *Ledger) SetConfig(config *config.Config) { l.config.Store(config) }

// ReadSnapshot calls callback with a snapshot that includes every request acknowledged so far. The snapshot does
// not change while callback runs, and a slow callback delays neither ingestion nor other readers.
func (l *Ledger) ReadSnapshot(ctx context.Context, callback func(*Snapshot) error) error {
	return l.ReadSnapshotWithCounts(ctx, false, callback)
}

// ReadSnapshotWithCounts is like ReadSnapshot. If needsCounts is true, the snapshot includes conversation and task
// counts even if no plan requires them.
func (l *Ledger) ReadSnapshotWithCounts(ctx context.Context, needsCounts bool, callback func(*Snapshot) error) error {
	err := money.CatchOverflow(func() error {
		snapshot, err := l.pinSnapshot(ctx, needsCounts)
		if err != nil {
			return err
		}
		defer l.unpinVersion(snapshot.Version)
		return callback(snapshot)
	})
	return describeOverflow(err)
}

// ReadSnapshotExclusively is like ReadSnapshot, but no other read starts until callback returns. It is for a callback
// that changes both the stored usage and the config, which readers must see together.
func (l *Ledger) ReadSnapshotExclusively(ctx context.Context, callback func(*Snapshot) error) error {
	if err := l.refreshLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.refreshLock.Release(1)
	err := money.CatchOverflow(func() error {
		if err := l.refreshIfStale(ctx, l.version.Load(), false); err != nil {
			return err
		}
		return callback(l.builder.snapshot)
	})
	return describeOverflow(err)
}

// describeOverflow replaces money.ErrRange with a user error, and returns any other err unchanged.
func describeOverflow(err error) error {
	if !errors.Is(err, money.ErrRange) || usererror.IsUserError(err) {
		return err
	}
	return usererror.Newf(
		"a sum of money exceeds the limit of 1.7 × 10²⁰: correct the price, or undo the import, that has an amount in the wrong unit",
	)
}

// pinSnapshot returns a current snapshot, whose memory is not reused until unpinVersion is called.
func (l *Ledger) pinSnapshot(ctx context.Context, needsCounts bool) (*Snapshot, error) {
	arrivalVersion := l.version.Load()
	if err := l.refreshLock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer l.refreshLock.Release(1)
	if err := l.refreshIfStale(ctx, arrivalVersion, needsCounts); err != nil {
		return nil, err
	}
	l.pinsMutex.Lock()
	defer l.pinsMutex.Unlock()
	l.pinnedVersions = append(l.pinnedVersions, l.builder.snapshot.Version)
	return l.builder.snapshot, nil
}

func (l *Ledger) unpinVersion(version uint64) {
	l.pinsMutex.Lock()
	defer l.pinsMutex.Unlock()
	i := slices.Index(l.pinnedVersions, version)
	l.pinnedVersions = slices.Delete(l.pinnedVersions, i, i+1)
}

// getNewestPinnedVersion returns 0 if there is no active reader.
func (l *Ledger) getNewestPinnedVersion() uint64 {
	l.pinsMutex.Lock()
	defer l.pinsMutex.Unlock()
	if len(l.pinnedVersions) == 0 {
		return 0
	}
	return l.pinnedVersions[len(l.pinnedVersions)-1]
}

// refreshIfStale refreshes the snapshot unless it is current. A refresh that started after arrivalVersion is recent
// enough, so that waiting readers share one. The caller holds refreshLock.
func (l *Ledger) refreshIfStale(ctx context.Context, arrivalVersion uint64, needsCounts bool) error {
	config := l.GetConfig()
	needsCounts = needsCounts || config.PlanSet.NeedsConversationTaskCounts()
	isReusable := l.builder != nil && l.builder.snapshot.Config == config && (l.hasCounts || !needsCounts)
	if isReusable && (l.version.Load() > arrivalVersion || !l.store.HasChanges(store.HistorySubscriber)) {
		return nil
	}
	// Cancelling mid-refresh would force the next reader to do a full load.
	return l.refreshSnapshot(context.WithoutCancel(ctx), config, needsCounts)
}

// refreshSnapshot builds the next snapshot. The caller holds refreshLock.
func (l *Ledger) refreshSnapshot(ctx context.Context, config *config.Config, needsCounts bool) error {
	builder := l.builder
	needsFullLoad := builder == nil || builder.snapshot.Config != config
	l.builder = nil
	if needsFullLoad {
		builder = &snapshotBuilder{}
	}
	builder.beginVersion(l.version.Add(1), l.getNewestPinnedVersion())
	options := store.ReadChangesOptions{
		Subscriber: store.HistorySubscriber,
		Boundaries: config.GetRollupBoundaries(),
		IsFullRead: needsFullLoad,
		OnReset:    func() { builder.resetSnapshot(l.store, config) },
	}
	if err := l.store.ReadChanges(ctx, options, builder); err != nil {
		return err
	}
	if builder.totalQuantity > maxTotalQuantity {
		return usererror.Newf(
			"the stored counts add up to more than the limit of 9 × 10¹⁸: undo the import that read another column as tokens",
		)
	}
	if needsCounts {
		if err := builder.countConversationsAndTasks(ctx); err != nil {
			return err
		}
	}
	builder.recomputeDirtyAccounts()
	l.builder = builder
	l.hasCounts = needsCounts
	return nil
}
