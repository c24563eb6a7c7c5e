package ledger

import (
	"cmp"
	"slices"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/config"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/store"
)

// Snapshot is the ledger's content. It is immutable for the duration of the ReadSnapshot callback. Afterwards a later
// snapshot may reuse its slices, so a cached result may keep an Account's ID, Name and pointer, but not its usage or
// entries.
//
// An account that a refresh leaves unchanged keeps its pointer, and a changed one gets a new pointer at the same index.
type Snapshot struct {
	Config *config.Config
	Store  *store.Store
	// Version changes whenever any value in the snapshot may have changed.
	Version uint64
	// FirstDay and LastDay are the first and last days with usage. LastDay < FirstDay if there is no usage.
	FirstDay, LastDay calendar.Day
	// Accounts holds the unattributed account, then the system accounts, then all customers.
	Accounts   []*Account
	Dimensions []*UsageDimensions
	// UsageByPlan maps a plan name to the aggregated usage of its customers.
	UsageByPlan map[string]*PlanUsage

	months           []calendar.Month // Months with usage, in ascending order.
	accountIndexByID map[string]int32
	// formerCustomerIndexByID locates the closed-month entries of customers that have since been marked internal.
	formerCustomerIndexByID map[string]int32
	cappedCount             int64
	analysisCache           *analysisCache
	// hasInvoicesWithoutPlan is true if days without a plan may have invoices, even without usage.
	hasInvoicesWithoutPlan bool
}

// The indexes in Snapshot.Accounts of the accounts that are not customers.
const (
	unattributedIndex int32 = iota
	internalIndex
	unreconciledIndex
	firstCustomerIndex
)

// CountCappedCustomers returns the number of customers with a charge capped at pricing.MaxCharge.
func (s *Snapshot) CountCappedCustomers() int64 { return s.cappedCount }

// HasUsageOnPlan reports whether the named plan has usage, or the synthetic account of that name has entries.
func (s *Snapshot) HasUsageOnPlan(plan string) bool {
	account := s.findSyntheticAccount(plan)
	if account != nil && len(account.RestatedEntries) > 0 ||
		plan == pricing.NoPlan && s.hasInvoicesWithoutPlan {
		return true
	}
	return s.UsageByPlan[plan] != nil && len(s.UsageByPlan[plan].Daily) > 0
}

// IsEmpty reports whether there is no usage.
func (s *Snapshot) IsEmpty() bool { return s.LastDay < s.FirstDay }

// ListMonths returns the months with usage in ascending order.
func (s *Snapshot) ListMonths() []calendar.Month { return s.months }

// HasUsageIn reports whether a month has any usage.
func (s *Snapshot) HasUsageIn(month calendar.Month) bool {
	_, found := slices.BinarySearch(s.months, month)
	return found
}

// IsPartialMonth reports whether the data starts or ends within the month.
func (s *Snapshot) IsPartialMonth(month calendar.Month) bool {
	return s.FirstDay > month.GetFirstDay() || s.LastDay < month.GetLastDay()
}

// FindAccount returns the account with the given key, or nil. An internal customer's key resolves to the internal
// traffic account.
func (s *Snapshot) FindAccount(key string) *Account {
	return cmp.Or(s.findAccountByID(key), s.findSyntheticAccount(key))
}

func (s *Snapshot) findAccountByID(id string) *Account {
	if index, exists := s.accountIndexByID[id]; exists {
		return s.Accounts[index]
	}
	return nil
}

func (s *Snapshot) findSyntheticAccount(name string) *Account {
	for _, account := range s.Accounts[:firstCustomerIndex] {
		if account.systemName == name {
			return account
		}
	}
	return nil
}

// FindReportingAccount is like FindAccount, but a customer since marked internal resolves to the account that holds
// its closed months.
func (s *Snapshot) FindReportingAccount(key string) *Account {
	if index, exists := s.formerCustomerIndexByID[key]; exists {
		return s.Accounts[index]
	}
	return s.FindAccount(key)
}

// SumUsage prices usageRows and returns their totals.
func (s *Snapshot) SumUsage(usageRows DailyUsageList) (totals Totals) {
	for i := range usageRows {
		s.AddDailyUsage(&totals, &usageRows[i])
	}
	return totals
}

// AddDailyUsage adds one row to totals, priced at the rate for its dimensions and day.
func (s *Snapshot) AddDailyUsage(totals *Totals, dailyUsage *DailyUsage) {
	dimensions := s.Dimensions[dailyUsage.DimensionsIndex]
	totals.AddDailyUsage(dailyUsage, dimensions, dimensions.GetRate(dailyUsage.Day))
}

// UsesModel reports whether any request used a model, by its logged or its catalog name.
func (s *Snapshot) UsesModel(model string) bool {
	return slices.ContainsFunc(s.Dimensions, func(usageDimensions *UsageDimensions) bool {
		return usageDimensions.MatchesModels(pricing.ModelSelector{Names: []string{model}})
	})
}

// ListModels returns the sorted, distinct model names as logged.
func (s *Snapshot) ListModels() (names []string) {
	for _, dimensions := range s.Dimensions {
		names = append(names, dimensions.Model)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// GetCoveredDays returns the days [from, until) of the month that the data covers.
func (s *Snapshot) GetCoveredDays(month calendar.Month) (from, until calendar.Day) {
	return max(s.FirstDay, month.GetFirstDay()), min(s.LastDay+1, (month + 1).GetFirstDay())
}
