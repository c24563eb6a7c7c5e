package ledger

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/config"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/store"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/usage"
)

// UsageTracker keeps the usage of current billing cycles for low-latency allowance checks. It subscribes to the store
// separately from the Ledger, whose refresh can take seconds. It is safe for concurrent use and loads
// lazily.
type UsageTracker struct {
	ledger *Ledger

	mu sync.Mutex
	// builder is nil until loaded, and after a failure.
	builder *snapshotBuilder
	config  *config.Config
	// firstRetainedDay is the earliest day held in memory.
	firstRetainedDay calendar.Day
	// totalsByMinute holds live usage for the current minute, and for the next minute to tolerate sender clock skew.
	totalsByMinute          map[int64]map[*Account]*Totals
	conversationTaskCounter *conversationTaskCounter
	scratch                 mergeScratch
	statement               Statement
}

// A cycle has at most maxCycleDays days. A full reload drops older days once more than maxRetainedDays are held.
const maxCycleDays, maxRetainedDays = 31, 93

// NewUsageTracker returns a tracker that uses the store and config of the given ledger.
func NewUsageTracker(ledger *Ledger) *UsageTracker { return &UsageTracker{ledger: ledger} }

// CycleUsage is one customer's usage in the current cycle. It is valid only during the ReadCycleUsage callback.
type CycleUsage struct {
	*config.Config
	// Customer is the customer that the requested ID resolves to.
	Customer   string
	IsInternal bool
	// Cycle holds the periods that share the current period's allowances and limit. CurrentIndex is the index of the
	// current period.
	Cycle                     *Statement
	CurrentIndex              int
	TodayTotals, MinuteTotals Totals
}

// ReadCycleUsage calls callback with the usage of id at now, including every request acknowledged so far. id is a
// customer ID, or a user, API key or team ID linked to a customer.
func (t *UsageTracker) ReadCycleUsage(ctx context.Context, id string, now time.Time, callback func(*CycleUsage)) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.refreshUsage(ctx, now); err != nil {
		return err
	}
	snapshot := t.builder.snapshot
	today := calendar.GetDay(now.In(t.config.Zone))
	cycleUsage := CycleUsage{
		Config:   t.config,
		Customer: snapshot.Config.GetCustomerOfPayer(query.Payer{CustomerID: id}),
		Cycle:    &t.statement,
	}
	if cycleUsage.Customer == id && snapshot.findAccountByID(id) == nil && len(findSubscriptions(t.config, id)) == 0 {
		cycleUsage.Customer = snapshot.Config.GetCustomerOfPayer(query.Payer{UserID: id, APIKeyID: id, TeamID: id})
	}
	account := snapshot.findAccountByID(cycleUsage.Customer)
	if account == nil {
		account = &Account{}
	}
	cycleUsage.IsInternal = account.IsSystemAccount()
	cycleUsage.TodayTotals = snapshot.SumUsage(account.DailyUsage.SelectRange(today, today+1))
	if minuteTotals := t.totalsByMinute[now.Unix()/60][account]; minuteTotals != nil {
		cycleUsage.MinuteTotals = *minuteTotals
	}
	t.statement = Statement{
		Snapshot:   snapshot,
		PlanSet:    t.config.PlanSet,
		Entries:    t.statement.Entries[:0],
		DailyUsage: account.DailyUsage,
	}
	cycleUsage.CurrentIndex = t.buildCycleStatement(
		account,
		t.config.PlanSet.BuildTimeline(findSubscriptions(t.config, cycleUsage.Customer)),
		today,
	)
	callback(&cycleUsage)
	return nil
}

// buildCycleStatement fills the statement with the whole cycle that contains today, and returns the index of today's
// entry.
func (t *UsageTracker) buildCycleStatement(
	account *Account,
	intervals []pricing.SubscriptionInterval,
	today calendar.Day,
) (index int) {
	var currentPeriod pricing.Period
	pricing.ForEachPeriod(intervals, today, today+1, func(period pricing.Period) { currentPeriod = period })
	statement := &t.statement
	pricing.ForEachPeriod(
		intervals,
		currentPeriod.CycleFrom,
		currentPeriod.CycleFrom+calendar.Day(currentPeriod.CycleDays),
		func(period pricing.Period) {
			if !period.IsSameCycle(&currentPeriod) {
				return
			}
			if period.From <= today {
				index = len(statement.Entries)
			}
			entry := Entry{
				Period: period,
				Totals: statement.Snapshot.SumUsage(account.DailyUsage.SelectRange(period.From, period.Until)),
			}
			entry.ConversationCount, entry.TaskCount = t.conversationTaskCounter.countInRange(
				account,
				period.From,
				period.Until,
			)
			statement.Entries = append(statement.Entries, entry)
		},
	)
	return index
}

func findSubscriptions(config *config.Config, customer string) []pricing.Subscription {
	start, _ := slices.BinarySearchFunc(
		config.Subscriptions,
		customer,
		func(subscription pricing.Subscription, id string) int {
			return strings.Compare(subscription.Customer, id)
		},
	)
	end := start
	for end < len(config.Subscriptions) && config.Subscriptions[end].Customer == customer {
		end++
	}
	return config.Subscriptions[start:end]
}

// hasSameAttributionAndCosts reports whether configs a and b attribute the same usage and cost to the same customers.
// Plans and subscriptions change often and do not require a reload.
func hasSameAttributionAndCosts(a, b *config.Config) bool {
	if a == b {
		return true
	}
	return a.Settings == b.Settings &&
		a.PlanSet.NeedsConversationTaskCounts() == b.PlanSet.NeedsConversationTaskCounts() &&
		slices.Equal(a.Links, b.Links) &&
		slices.Equal(a.ExchangeRates, b.ExchangeRates) &&
		reflect.DeepEqual(a.Costs.InternalTraffic, b.Costs.InternalTraffic) &&
		reflect.DeepEqual(a.Prices, b.Prices)
}

func (t *UsageTracker) refreshUsage(ctx context.Context, now time.Time) error {
	dataStore := t.ledger.store
	config := t.ledger.GetConfig()
	builder := t.builder
	today := calendar.GetDay(now.In(config.Zone))
	needsFullLoad := builder == nil || !hasSameAttributionAndCosts(t.config, config) ||
		today-maxCycleDays < t.firstRetainedDay ||
		today-maxRetainedDays > t.firstRetainedDay ||
		t.conversationTaskCounter != nil && t.conversationTaskCounter.firstRetainedDay != getCountRetentionStart(today)
	t.config = config
	if !needsFullLoad && !dataStore.HasChanges(store.RecentSubscriber) {
		return nil
	}
	ctx = context.WithoutCancel(ctx) // Cancelling mid-refresh would force the next caller to do a full load.
	t.builder = nil
	if needsFullLoad {
		builder = &snapshotBuilder{}
		t.firstRetainedDay = today - maxCycleDays
	}
	resetState := func() {
		usageOnlyConfig := *config
		usageOnlyConfig.Subscriptions = nil
		usageOnlyConfig.ClosedMonths = nil
		usageOnlyConfig.RevenueSchedule = &billing.RevenueSchedule{}
		builder.resetSnapshot(dataStore, &usageOnlyConfig)
		t.totalsByMinute = map[int64]map[*Account]*Totals{}
		t.conversationTaskCounter = nil
		if config.PlanSet.NeedsConversationTaskCounts() {
			t.conversationTaskCounter = newConversationTaskCounter(builder, getCountRetentionStart(today))
		}
	}
	maps.DeleteFunc(t.totalsByMinute, func(minute int64, _ map[*Account]*Totals) bool { return minute < now.Unix()/60 })
	subscription := store.ReadChangesOptions{
		Subscriber:  store.RecentSubscriber,
		Boundaries:  config.GetRollupBoundaries(),
		SinceMicros: config.GetTimeWindow(t.firstRetainedDay, today).From,
		IsFullRead:  needsFullLoad,
		OnReset:     resetState,
	}
	if config.PlanSet.NeedsConversationTaskCounts() {
		var payers []saltedPayer
		subscription.Scan = &store.SegmentScan{
			Window: config.GetTimeWindow(getCountRetentionStart(today), calendar.MaxDay),
			Fields: conversationTaskFields,
			Visit: func(request *query.Request) {
				payers = growToIndex(payers, request.Payer.Index)
				t.conversationTaskCounter.addSegmentRow(&payers[request.Payer.Index], request)
			},
		}
	}
	err := dataStore.ReadChanges(ctx, subscription, trackerConsumer{
		UsageTracker:  t,
		target:        builder,
		currentMinute: now.Unix() / 60,
	})
	if err != nil {
		return err
	}
	for _, account := range builder.dirtyAccounts {
		account.DailyUsage, _ = account.DailyUsage.mergeTail(account.mergedCount, &t.scratch)
		account.mergedCount = len(account.DailyUsage)
		account.isDirty = false
	}
	t.builder = builder
	builder.dirtyAccounts = builder.dirtyAccounts[:0]
	builder.unmergedCount = 0
	return nil
}

// trackerConsumer is the store.Consumer of a UsageTracker.
type trackerConsumer struct {
	*UsageTracker
	target        *snapshotBuilder
	currentMinute int64
}

func (c trackerConsumer) GetSymbols() *query.SymbolTable { return c.target.GetSymbols() }

func (c trackerConsumer) AddBucket(bucket *query.Bucket) {
	if c.conversationTaskCounter != nil {
		c.conversationTaskCounter.applyWALRecord(bucket)
	}
	if bucket.Day < c.firstRetainedDay {
		return
	}
	c.target.AddBucket(bucket)
	symbols := c.GetSymbols()
	if bucket.Micros == 0 ||
		c.config.Costs.InternalTraffic.MatchesRequest(
			symbols.GetText(bucket.Dimensions.Feature),
			symbols.GetText(bucket.Dimensions.Source),
		) {
		return
	}
	account := c.target.resolveBucketAccount(bucket)
	minute := bucket.Micros / 60e6
	if (minute == c.currentMinute || minute == c.currentMinute+1) &&
		!bucket.IsAggregate {
		if c.totalsByMinute[minute] == nil {
			c.totalsByMinute[minute] = map[*Account]*Totals{}
		}
		if c.totalsByMinute[minute][account] == nil {
			c.totalsByMinute[minute][account] = &Totals{}
		}
		for field, n := range bucket.Counts[:usage.CoreFieldCount] {
			c.totalsByMinute[minute][account].CoreCounts[field] += n
		}
	}
}

// RunRefreshLoop applies new requests until ctx is done, to keep read latency low. It triggers the initial load only
// if a plan has a limit or guards. Errors are ignored here and surface on the next read.
func (t *UsageTracker) RunRefreshLoop(ctx context.Context, getCurrentTime func() time.Time) {
	hasRestrictions := func(plan pricing.Plan) bool { return plan.HasRestrictions() }
	for {
		start := time.Now()
		interval := time.Second
		t.mu.Lock()
		if t.builder != nil || slices.ContainsFunc(t.ledger.GetConfig().PlanSet.Source.Plans, hasRestrictions) {
			if t.refreshUsage(ctx, getCurrentTime()) == nil {
				interval = max(50*time.Millisecond, min(time.Second, 10*time.Since(start)))
			}
		}
		t.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}
