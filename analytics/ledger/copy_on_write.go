package ledger

import (
	"maps"
	"slices"
)

// Successive snapshots share every part that a refresh leaves unchanged. Each part records the version that allocated
// it. The builder reuses a part's buffers only if no active reader can reach them, so a refresh with no concurrent
// reader copies almost nothing.

// isVisibleToReaders reports whether a part allocated by version belongs to a snapshot that is being read.
func (b *snapshotBuilder) isVisibleToReaders(version uint64) bool {
	return b.newestPinnedVersion > 0 && version <= b.newestPinnedVersion
}

// beginVersion replaces b.snapshot with its successor, which the builder may modify through the getMutable methods.
func (b *snapshotBuilder) beginVersion(version, newestPinnedVersion uint64) {
	b.version = version
	b.newestPinnedVersion = newestPinnedVersion
	if b.snapshot == nil {
		return
	}
	successor := *b.snapshot
	successor.Version = version
	successor.Accounts = slices.Clone(successor.Accounts)
	successor.Dimensions = slices.Clone(successor.Dimensions)
	successor.UsageByPlan = maps.Clone(successor.UsageByPlan)
	b.snapshot = &successor
}

// getMutableAccount returns the account at index for modification of its own fields. Its slices are still shared.
// Concurrent calls must have different indexes.
func (b *snapshotBuilder) getMutableAccount(index int32) *Account {
	if account := b.snapshot.Accounts[index]; account.version != b.version {
		successor := *account
		successor.version = b.version
		b.snapshot.Accounts[index] = &successor
	}
	return b.snapshot.Accounts[index]
}

// getAccountWithMutableEntries is getMutableAccount for a caller that also modifies the elements of
// RestatedEntries.
func (b *snapshotBuilder) getAccountWithMutableEntries(index int32) *Account {
	account := b.getMutableAccount(index)
	if b.isVisibleToReaders(account.entriesVersion) {
		account.RestatedEntries = slices.Clone(account.RestatedEntries)
		account.entriesVersion = b.version
	}
	return account
}

// appendDailyUsage adds an unmerged row to the account at index, and marks the account dirty.
func (b *snapshotBuilder) appendDailyUsage(index int32, row DailyUsage) {
	account := b.markDirty(index)
	rowCount := len(account.DailyUsage)
	if rowCount == cap(account.DailyUsage) || b.isVisibleToReaders(account.usageVersion) {
		// Grow by 1.5x: doubling would leave a third of the ledger's memory unused.
		account.DailyUsage = append(make(DailyUsageList, 0, rowCount*3/2+4), account.DailyUsage...)
		account.usageVersion = b.version
	}
	account.DailyUsage = append(account.DailyUsage, row)
}

// markDirty schedules the account at index for recomputation, and returns it as getMutableAccount does.
func (b *snapshotBuilder) markDirty(index int32) *Account {
	account := b.getMutableAccount(index)
	if !account.isDirty {
		account.isDirty = true
		b.dirtyAccounts = append(b.dirtyAccounts, account)
	}
	return account
}

// getMutableDimensions returns the dimensions at index for the resolution of further rates.
func (b *snapshotBuilder) getMutableDimensions(index int32) *UsageDimensions {
	if dimensions := b.snapshot.Dimensions[index]; dimensions.version != b.version {
		successor := *dimensions
		successor.version = b.version
		successor.dailyRates = slices.Clone(dimensions.dailyRates)
		b.snapshot.Dimensions[index] = &successor
	}
	return b.snapshot.Dimensions[index]
}

// getMutablePlanUsage returns the usage of the named plan for modification, and creates it if needed.
func (b *snapshotBuilder) getMutablePlanUsage(planName string) *PlanUsage {
	current := b.snapshot.UsageByPlan[planName]
	if current != nil && !b.isVisibleToReaders(current.version) {
		return current
	}
	successor := &PlanUsage{Cache: CacheUsageByDay{}, version: b.version}
	if current != nil {
		successor.Daily = slices.Clone(current.Daily)
		successor.Monthly = slices.Clone(current.Monthly)
		for key, cacheUsage := range current.Cache {
			successor.Cache[key] = new(*cacheUsage)
		}
	}
	b.snapshot.UsageByPlan[planName] = successor
	return successor
}

// setAccountIndex makes id resolve to the account at index.
func (b *snapshotBuilder) setAccountIndex(id string, index int32) {
	if b.isVisibleToReaders(b.accountIndexVersion) {
		b.snapshot.accountIndexByID = maps.Clone(b.snapshot.accountIndexByID)
		b.accountIndexVersion = b.version
	}
	b.snapshot.accountIndexByID[id] = index
}
