package ledger

import (
	"cmp"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/pricing"
)

// Account is one customer, or a synthetic account for unattributed, internal or unreconciled amounts.
type Account struct {
	// ID is empty if the account is not a customer.
	ID string
	// Name is the display name. It may be empty.
	Name          string
	Subscriptions []pricing.Subscription
	Intervals     []pricing.SubscriptionInterval
	DailyUsage    DailyUsageList
	// Entries has each closed month as it was closed. It is what reports show by default.
	Entries []Entry
	// RestatedEntries are computed from today's data and config for all months.
	RestatedEntries []Entry
	// IsRestated is true if Entries and RestatedEntries differ. Otherwise they are the same slice.
	IsRestated bool
	// RevenueLines are the account's invoice lines, sorted by From.
	RevenueLines []billing.RevenueLine

	// index is the account's position in Snapshot.Accounts, which is the same in every snapshot of one load.
	index int32
	// version, usageVersion and entriesVersion are the snapshot versions that allocated the struct, DailyUsage and
	// RestatedEntries.
	version, usageVersion, entriesVersion uint64
	// systemName is the name of an account that is not a customer.
	systemName string
	// invoiceBoundaries are the days on which an invoice line's service period starts or ends.
	invoiceBoundaries      []calendar.Day
	conversationTaskCounts []conversationTaskCount
	// mergedCount is the length of the sorted prefix of DailyUsage. firstChangedDay is the earliest day modified since
	// the last recomputation.
	mergedCount     int
	firstChangedDay calendar.Day
	isDirty         bool
	isCapped        bool
}

// IsCustomer reports whether the account is a customer.
func (a *Account) IsCustomer() bool { return a.ID != "" }

// IsSystemAccount reports whether the account holds internal traffic or the unreconciled difference from provider
// bills. Plans and scenarios do not apply to these accounts.
func (a *Account) IsSystemAccount() bool {
	return a.systemName == pricing.InternalPlan || a.systemName == pricing.UnreconciledPlan
}

// getNumber returns the Entry.AccountNumber of the account's entries.
func (a *Account) getNumber() int32 { return a.index + 1 }

// GetKey returns ID, or systemName if ID is empty.
func (a *Account) GetKey() string { return cmp.Or(a.ID, a.systemName) }

// GetLabel returns Name, or the account's key if Name is empty.
func (a *Account) GetLabel() string { return cmp.Or(a.Name, a.GetKey()) }

type conversationTaskCount struct {
	day                          calendar.Day
	conversationCount, taskCount int32
}
