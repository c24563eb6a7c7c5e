package ledger

import (
	"slices"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/config"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// encodeFigures returns the stored form of entry, without Span, Invoiced and Fees.
func encodeFigures(entry *Entry) config.ClosedEntry {
	return config.ClosedEntry{
		From:          entry.From,
		Until:         entry.Until,
		Conversations: entry.ConversationCount,
		Tasks:         entry.TaskCount,
		Revenue:       entry.Revenue,
		Cost:          entry.Cost.Priced,
		COGS:          entry.COGS,
		PaymentFees:   entry.PaymentFees,
		Shared:        entry.SharedCost,
		Core:          entry.CoreCounts,
		Unpriced:      entry.Cost.UnpricedCount,
	}
}

func encodeInvoices(invoiced *InvoicedRevenue) *config.ClosedInvoices {
	if invoiced == nil {
		return nil
	}
	stored := &config.ClosedInvoices{
		Modelled:     invoiced.Modelled,
		Billed:       invoiced.Billed,
		Credited:     invoiced.Credited,
		WrittenOff:   invoiced.WrittenOff,
		Accrued:      invoiced.Accrued,
		FeeCovered:   invoiced.FeeCovered,
		UsageCovered: invoiced.UsageCovered,
		Unconverted:  invoiced.Unconverted,
	}
	for _, foreign := range invoiced.Foreign {
		stored.Foreign = append(stored.Foreign, config.ClosedForeignRevenue(foreign))
	}
	return stored
}

func decodeInvoices(stored *config.ClosedInvoices) *InvoicedRevenue {
	if stored == nil {
		return nil
	}
	invoiced := &InvoicedRevenue{
		Modelled:     stored.Modelled,
		Billed:       stored.Billed,
		Credited:     stored.Credited,
		WrittenOff:   stored.WrittenOff,
		Accrued:      stored.Accrued,
		FeeCovered:   stored.FeeCovered,
		UsageCovered: stored.UsageCovered,
		Unconverted:  stored.Unconverted,
	}
	for _, foreign := range stored.Foreign {
		invoiced.Foreign = append(invoiced.Foreign, ForeignRevenue(foreign))
	}
	return invoiced
}

// areInvoicesEqual compares without allocating, because a refresh may compare every closed entry.
func areInvoicesEqual(stored *config.ClosedInvoices, current *InvoicedRevenue) bool {
	if stored == nil || current == nil {
		return stored == nil && current == nil
	}
	isForeignEqual := func(closedForeignRevenue config.ClosedForeignRevenue, foreignRevenue ForeignRevenue) bool {
		return ForeignRevenue(closedForeignRevenue) == foreignRevenue
	}
	return stored.Modelled == current.Modelled && stored.Billed == current.Billed &&
		stored.Credited == current.Credited && stored.WrittenOff == current.WrittenOff &&
		stored.Accrued == current.Accrued && stored.Unconverted == current.Unconverted &&
		stored.FeeCovered == current.FeeCovered && stored.UsageCovered == current.UsageCovered &&
		slices.EqualFunc(stored.Foreign, current.Foreign, isForeignEqual)
}

func decodeClosedEntry(closedMonth *config.ClosedMonth, stored *config.ClosedEntry) Entry {
	interval := &closedMonth.Intervals[stored.Span]
	return Entry{
		Plan:              interval.Plan[0],
		Interval:          interval,
		From:              stored.From,
		Until:             stored.Until,
		Month:             closedMonth.Month,
		CoreCounts:        stored.Core,
		Cost:              money.Cost{Priced: stored.Cost, UnpricedCount: stored.Unpriced},
		Revenue:           stored.Revenue,
		COGS:              stored.COGS,
		PaymentFees:       stored.PaymentFees,
		SharedCost:        stored.Shared,
		Invoiced:          decodeInvoices(stored.Invoiced),
		ConversationCount: stored.Conversations,
		TaskCount:         stored.Tasks,
		closedFees:        &stored.Fees,
	}
}

func encodeSubscription(interval *pricing.SubscriptionInterval) config.ClosedSubscription {
	if interval == nil || interval.Subscription == nil {
		return config.ClosedSubscription{}
	}
	subscription := config.ClosedSubscription{
		Subscribed: true,
		Trial:      interval.IsTrial,
		Seats:      interval.Subscription.Seats,
	}
	if interval.Subscription.CustomFee != nil {
		subscription.CustomFee = *interval.Subscription.CustomFee
	}
	return subscription
}

// CloseMonth encodes the month's current entries. Call DecodeEntries on the result before use.
func (s *Snapshot) CloseMonth(month calendar.Month, closedAt time.Time, closedBy string) (*config.ClosedMonth, error) {
	type intervalKey struct {
		plan         *pricing.Plan
		subscription config.ClosedSubscription
	}
	var data config.ClosedMonthData
	indexByKey := map[intervalKey]int32{}
	for _, account := range s.Accounts {
		_, monthEntries, _ := splitByMonth(account.RestatedEntries, month)
		storedAccount := config.ClosedAccount{Key: account.GetKey()}
		for i := range monthEntries {
			key := intervalKey{plan: monthEntries[i].Plan, subscription: encodeSubscription(monthEntries[i].Interval)}
			if _, exists := indexByKey[key]; !exists {
				indexByKey[key] = int32(len(data.Spans))
				data.Spans = append(data.Spans, config.ClosedInterval{
					Plan:         *key.plan,
					Defined:      key.plan.IsDefined(),
					RevenueKnown: key.plan.IsRevenueKnown(),
					Stay:         key.subscription,
				})
			}
			stored := encodeFigures(&monthEntries[i])
			stored.Span = indexByKey[key]
			stored.Invoiced = encodeInvoices(monthEntries[i].Invoiced)
			stored.Fees = monthEntries[i].GetFees()
			storedAccount.Slices = append(storedAccount.Slices, stored)
		}
		if len(monthEntries) > 0 {
			data.Accounts = append(data.Accounts, storedAccount)
		}
	}
	encoded, err := data.EncodeData()
	return &config.ClosedMonth{
		Month:          month,
		ClosedAt:       closedAt,
		ClosedBy:       closedBy,
		Currency:       s.Config.Currency,
		IsPartial:      s.IsPartialMonth(month),
		EncodedEntries: encoded,
	}, err
}
