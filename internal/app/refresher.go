package app

import (
	"context"
	"sync"
	"time"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/store"
)

// Refresher updates the ledger and the usage tracker in the background.
type Refresher struct {
	store        *store.Store
	ledger       *ledger.Ledger
	usageTracker *ledger.UsageTracker
	now          func() time.Time
}

// RunRefreshLoop applies new requests to the ledger until ctx is cancelled, to reduce read latency. It ignores errors,
// which the next reader reports.
func (r *Refresher) RunRefreshLoop(ctx context.Context) {
	const minRefreshInterval, maxRefreshInterval, idleFactor = 50 * time.Millisecond, 250 * time.Millisecond, 10
	var trackerGroup sync.WaitGroup
	defer trackerGroup.Wait()
	trackerGroup.Go(func() { r.usageTracker.RunRefreshLoop(ctx, r.now) })
	for {
		start := time.Now()
		_ = r.ledger.ReadSnapshot(ctx, func(*ledger.Snapshot) error { return nil })
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(minRefreshInterval, idleFactor*time.Since(start))):
		}
		select {
		case <-ctx.Done():
			return
		case <-r.store.GetCommitSignal():
		case <-time.After(maxRefreshInterval - minRefreshInterval):
			// Also poll, because the config is updated after its commit is signalled.
		}
	}
}
