package ledger

import (
	"strings"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/config"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/store"
	"tokenmargin/internal/store/query"
)

// snapshotBuilder aggregates rollup buckets into a Snapshot.
type snapshotBuilder struct {
	snapshot             *Snapshot
	symbols              query.SymbolTable
	dimensionsIndexByKey map[query.DimensionKey]int32
	// accountIndexByCustomer is indexed by customer symbol. It is the fast path, since most requests have a customer ID.
	accountIndexByCustomer    []int32
	accountIndexByFallbackIDs map[[3]query.Symbol]int32
	dirtyAccounts             []*Account
	unmergedCount             int
	costConverter             CostConverter
	// totalQuantity is the sum of all counts. It is an upper bound on every ledger sum, for overflow detection.
	totalQuantity float64
	// isInternalByDimensions marks the dimensions whose feature or source is internal.
	isInternalByDimensions []bool

	// version is that of the snapshot being built, and newestPinnedVersion that of the newest one being read, or 0.
	version, newestPinnedVersion uint64
	// accountIndexVersion is the version that allocated snapshot.accountIndexByID.
	accountIndexVersion uint64

	// State for the allocation of monthly costs.
	allocationTargets      []allocationTarget
	weights                []int64
	unallocatedCostByMonth map[calendar.Month]money.Amount
}

// maxTotalQuantity is slightly below math.MaxInt64.
const maxTotalQuantity = 9e18

// maxUnmergedRows bounds memory during a load. Segments overlap in days and customers, so buckets can far outnumber
// the merged DailyUsage rows.
const maxUnmergedRows = 3 << 20

// unresolvedIndex marks a symbol that no bucket has used as its customer.
const unresolvedIndex = -1

// resetSnapshot starts an empty snapshot with the accounts that config names.
func (b *snapshotBuilder) resetSnapshot(dataStore *store.Store, config *config.Config) {
	*b = snapshotBuilder{
		snapshot: &Snapshot{
			Config:                  config,
			Store:                   dataStore,
			Version:                 b.version,
			LastDay:                 -1,
			UsageByPlan:             map[string]*PlanUsage{},
			accountIndexByID:        map[string]int32{"": unattributedIndex},
			formerCustomerIndexByID: map[string]int32{},
			analysisCache:           newAnalysisCache(),
		},
		version:                   b.version,
		dimensionsIndexByKey:      map[query.DimensionKey]int32{},
		accountIndexByFallbackIDs: map[[3]query.Symbol]int32{},
		accountIndexVersion:       b.version,
		unallocatedCostByMonth:    map[calendar.Month]money.Amount{},
	}
	b.addSyntheticAccounts()
	b.addSubscribers()
	b.addInvoicedCustomers()
	b.addClosedAccounts()
}

func (b *snapshotBuilder) addSyntheticAccounts() {
	snapshot := b.snapshot
	for _, plan := range []pricing.PlanVersions{
		unattributedIndex: snapshot.Config.PlanSet.GetUnattributedPlan(),
		internalIndex:     {pricing.NewPlaceholderPlan(pricing.InternalPlan)},
		unreconciledIndex: {pricing.NewPlaceholderPlan(pricing.UnreconciledPlan)},
	} {
		b.addAccount(&Account{
			systemName: plan.GetName(),
			Intervals:  []pricing.SubscriptionInterval{{Until: calendar.MaxDay, AnchorDay: 1, Plan: plan}},
		})
	}
	if snapshot.Config.Costs.InternalTraffic == nil {
		return
	}
	for _, id := range snapshot.Config.Costs.InternalTraffic.Customers {
		if customer := snapshot.Config.GetCustomerOfPayer(query.Payer{
			CustomerID: strings.TrimSpace(id),
		}); customer != "" {
			b.setAccountIndex(customer, internalIndex)
		}
	}
}

// addSubscribers adds the customers that have a subscription or a display name.
func (b *snapshotBuilder) addSubscribers() {
	for subscriptions := b.snapshot.Config.Subscriptions; len(subscriptions) > 0; {
		customer := subscriptions[0].Customer
		count := 1
		for count < len(subscriptions) && subscriptions[count].Customer == customer {
			count++
		}
		if account := b.getOrCreateAccount(customer); account.IsCustomer() {
			account.Subscriptions = subscriptions[:count]
		}
		subscriptions = subscriptions[count:]
	}
	for _, link := range b.snapshot.Config.Links {
		if link.Name == "" {
			continue
		}
		if account := b.getOrCreateAccount(link.Customer); account.IsCustomer() {
			account.Name = link.Name
		}
	}
}

func (b *snapshotBuilder) addInvoicedCustomers() {
	snapshot := b.snapshot
	lines := snapshot.Config.RevenueSchedule.Lines
	for _, line := range lines {
		account := b.getOrCreateAccount(snapshot.Config.GetCustomerOfPayer(query.Payer{CustomerID: line.Customer}))
		if !account.IsSystemAccount() {
			account.RevenueLines = append(account.RevenueLines, line)
		}
	}
	snapshot.Accounts[unattributedIndex].assignServicePeriods()
	snapshot.hasInvoicesWithoutPlan = len(lines) > 0 && snapshot.Config.PlanSet.DefaultPlan.GetName() == pricing.NoPlan
}

// addClosedAccounts adds the customers that have entries in a closed month.
func (b *snapshotBuilder) addClosedAccounts() {
	snapshot := b.snapshot
	for _, key := range snapshot.listClosedAccountKeys() {
		// A customer that is now internal retains its closed-month entries.
		if snapshot.findSyntheticAccount(key) == nil && b.getOrCreateAccount(key).IsSystemAccount() {
			snapshot.formerCustomerIndexByID[key] = b.addAccount(&Account{ID: key})
		}
	}
}

func (b *snapshotBuilder) getOrCreateAccount(id string) *Account {
	index, exists := b.snapshot.accountIndexByID[id]
	if !exists {
		index = b.addAccount(&Account{ID: id})
		b.setAccountIndex(id, index)
	}
	return b.snapshot.Accounts[index]
}

// addAccount appends account to the snapshot, and returns its index.
func (b *snapshotBuilder) addAccount(account *Account) int32 {
	account.index = int32(len(b.snapshot.Accounts))
	account.version = b.version
	b.snapshot.Accounts = append(b.snapshot.Accounts, account)
	b.markDirty(account.index)
	return account.index
}

// GetSymbols implements store.Consumer.
func (b *snapshotBuilder) GetSymbols() *query.SymbolTable { return &b.symbols }

// AddBucket implements store.Consumer.
func (b *snapshotBuilder) AddBucket(bucket *query.Bucket) {
	// A day without an exchange rate has no logged costs, and so other dimensions.
	dimensionsIndex := b.resolveDimensionsIndex(b.snapshot.Config.ConvertBucketCosts(bucket).Dimensions)
	if !b.snapshot.Dimensions[dimensionsIndex].isRateResolved(bucket.Day) {
		b.getMutableDimensions(dimensionsIndex).resolveRate(b.snapshot.Config.Catalog, bucket.Day)
	}
	var bucketQuantity float64
	for _, count := range &bucket.Counts {
		if count != 0 {
			bucketQuantity += float64(count)
		}
	}
	b.totalQuantity += bucketQuantity
	accountIndex := internalIndex
	if !b.isInternalByDimensions[dimensionsIndex] {
		accountIndex = b.resolveAccountIndex(bucket)
	}
	bucket = b.costConverter.ConvertBucket(b.snapshot.Config, b.snapshot.Accounts[accountIndex], bucket)
	row := NewDailyUsage(bucket.Day, dimensionsIndex, &bucket.Counts, bucket.BilledCost, bucket.EstimatedCost)
	b.appendDailyUsage(accountIndex, row)
	b.unmergedCount++
	if b.unmergedCount == maxUnmergedRows {
		b.mergeDirtyAccounts()
	}
}

// resolveDimensionsIndex returns the index of key in Snapshot.Dimensions, and adds it if needed.
func (b *snapshotBuilder) resolveDimensionsIndex(key query.DimensionKey) int32 {
	index, exists := b.dimensionsIndexByKey[key]
	if exists {
		return index
	}
	dimensions := NewUsageDimensions(&b.symbols, key)
	dimensions.version = b.version
	index = int32(len(b.snapshot.Dimensions))
	b.dimensionsIndexByKey[key] = index
	b.snapshot.Dimensions = append(b.snapshot.Dimensions, dimensions)
	isInternal := b.snapshot.Config.Costs.InternalTraffic.MatchesRequest(dimensions.Feature, dimensions.Source)
	b.isInternalByDimensions = append(b.isInternalByDimensions, isInternal)
	return index
}
