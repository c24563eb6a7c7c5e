package billing

import (
	"cmp"
	"slices"
	"strings"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// Exports have no creation timestamp, and their columns are optional. The merge rules therefore infer which record is
// newer from its state, and never overwrite a value with an empty one.

func updateCustomer(stored, incoming Customer) Customer {
	incoming.Name = cmp.Or(incoming.Name, stored.Name)
	incoming.Email = cmp.Or(incoming.Email, stored.Email)
	if len(incoming.Aliases) == 0 {
		incoming.Aliases = stored.Aliases
	}
	return incoming
}

// updatePrice only fills missing pricing fields, since Stripe prices are immutable.
func updatePrice(stored, incoming Price) Price {
	price := stored
	price.Name = cmp.Or(incoming.Name, price.Name)
	price.Meter = cmp.Or(incoming.Meter, price.Meter)
	price.ProductID = cmp.Or(price.ProductID, incoming.ProductID)
	price.Currency = cmp.Or(price.Currency, incoming.Currency)
	price.TierMode = cmp.Or(price.TierMode, incoming.TierMode)
	price.Interval = cmp.Or(price.Interval, incoming.Interval)
	price.IntervalCount = max(price.IntervalCount, incoming.IntervalCount)
	price.PackageSize = max(price.PackageSize, incoming.PackageSize)
	price.IsMetered = price.IsMetered || incoming.IsMetered
	price.IsTaxInclusive = price.IsTaxInclusive || incoming.IsTaxInclusive
	if len(incoming.Tiers) > 0 {
		price.Tiers = incoming.Tiers
	}
	// Only the API reliably provides the interval count and sub-cent amounts.
	if price.Amount == nil || incoming.Amount != nil && incoming.IntervalCount > 0 && incoming.ProductID != "" {
		price.Amount = incoming.Amount
	}
	if price.TierMode != "" {
		price.Amount = nil
	}
	return price
}

// statusRank orders statuses by their position in the invoice lifecycle.
var statusRank = map[InvoiceStatus]int{
	StatusDraft:         1,
	StatusOpen:          2,
	StatusUncollectible: 3,
	StatusPaid:          4,
	StatusVoid:          4,
}

func isOutdated(stored, incoming *Invoice) bool {
	if incoming.Status == StatusUncollectible && !strings.HasPrefix(incoming.ID, "in_") {
		return false // Other billing systems write off a paid invoice after a chargeback.
	}
	return incoming.Status != "" && statusRank[incoming.Status] < statusRank[stored.Status]
}

var detailRank = map[LineDetail]int{DetailPartial: 1, DetailAllLines: 2}

func updateInvoice(stored, incoming Invoice) Invoice {
	if isOutdated(&stored, &incoming) {
		if incoming.Status == StatusDraft || detailRank[incoming.LineDetail] <= detailRank[stored.LineDetail] {
			return stored
		}
		stored, incoming = incoming, stored // The older export has more line detail.
	}
	hasSameTotal := stored.GetNetAmount().Add(stored.Tax) == incoming.GetNetAmount().Add(incoming.Tax)
	switch {
	case detailRank[incoming.LineDetail] < detailRank[stored.LineDetail] && (hasSameTotal || stored.Status != StatusDraft):
		// Only a draft's lines can change.
		incoming.Lines = stored.Lines
		incoming.Tax = stored.Tax
		incoming.LineDetail = stored.LineDetail
		if stored.Status != StatusDraft {
			incoming.IssuedAt = cmp.Or(stored.IssuedAt, incoming.IssuedAt)
		}
	case hasSameTotal && stored.LineDetail == DetailTotalOnly && incoming.LineDetail == DetailTotalOnly:
		// The incoming export may lack the tax or period columns.
		line := incoming.Lines[0]
		if line.From.IsZero() && line.Type == LineTypeCombined {
			line = stored.Lines[0]
		}
		tax := cmp.Or(incoming.Tax, stored.Tax)
		line.Amount = incoming.GetNetAmount().Add(incoming.Tax).Sub(tax)
		line.InclusiveTax = cmp.Or(incoming.Lines[0].InclusiveTax, stored.Lines[0].InclusiveTax)
		incoming.Lines = []InvoiceLine{line}
		incoming.Tax = tax
	}
	incoming.Status = cmp.Or(incoming.Status, stored.Status)
	incoming.IssuedAt = selectPreciseTimestamp(stored.IssuedAt, incoming.IssuedAt)
	incoming.Number = cmp.Or(incoming.Number, stored.Number)
	incoming.Subscription = cmp.Or(incoming.Subscription, stored.Subscription)
	if incoming.LineDetail == DetailTotalOnly || incoming.PostPaymentCredits.Add(incoming.PrePaymentCredits).IsZero() {
		incoming.PostPaymentCredits = money.Max(incoming.PostPaymentCredits, stored.PostPaymentCredits)
		incoming.PrePaymentCredits = money.Max(incoming.PrePaymentCredits, stored.PrePaymentCredits)
	}
	return incoming
}

func GetUnixMinute(timestamp calendar.Timestamp) int64 { return timestamp.ToTime().Unix() / 60 }

// selectPreciseTimestamp returns stored if incoming is unset or is the same minute without seconds, as in dashboard
// exports. Otherwise it returns incoming.
func selectPreciseTimestamp(stored, incoming calendar.Timestamp) calendar.Timestamp {
	if incoming.IsZero() ||
		!stored.IsZero() && GetUnixMinute(stored) == GetUnixMinute(incoming) && incoming.ToTime().Second() == 0 &&
			stored.IsDateOnly() == incoming.IsDateOnly() {
		return stored
	}
	return incoming
}

func updateCreditNote(stored, incoming CreditNote) CreditNote {
	isVoid := stored.IsVoid || incoming.IsVoid
	if incoming.IsTaxUnknown && !stored.IsTaxUnknown {
		incoming = stored
	}
	if len(incoming.LineCredits) == 0 && incoming.Amount == stored.Amount {
		incoming.LineCredits = stored.LineCredits
	}
	incoming.IsVoid = isVoid
	incoming.IsPrePayment = incoming.IsPrePayment || stored.IsPrePayment
	incoming.BalanceCredit = cmp.Or(incoming.BalanceCredit, stored.BalanceCredit)
	incoming.Customer = cmp.Or(incoming.Customer, stored.Customer)
	incoming.IssuedAt = selectPreciseTimestamp(stored.IssuedAt, incoming.IssuedAt)
	return incoming
}

func updateSubscription(stored, incoming Subscription) Subscription {
	itemHistory := stored.ItemHistory
	// A dashboard row shows only one of a subscription's items.
	if incoming.CycleAnchor.IsZero() && len(incoming.Items) == 1 {
		i := slices.IndexFunc(stored.Items, func(item Item) bool {
			return item.PriceID == incoming.Items[0].PriceID
		})
		if i >= 0 {
			incoming.Items = slices.Concat(stored.Items[:i], incoming.Items, stored.Items[i+1:])
		}
	}
	if !incoming.PeriodStart.IsZero() && GetUnixMinute(incoming.PeriodStart) < GetUnixMinute(stored.PeriodStart) &&
		incoming.EndedAt.IsZero() ||
		!stored.EndedAt.IsZero() && incoming.EndedAt.IsZero() {
		stored.ItemHistory = insertItemSnapshot(itemHistory, &incoming, stored.Items)
		return stored
	}
	if len(incoming.Items) == 0 {
		incoming.Items = stored.Items
	}
	if incoming.CycleAnchor.IsZero() {
		incoming.DiscountPercent = cmp.Or(incoming.DiscountPercent, stored.DiscountPercent)
		incoming.InclusiveTaxByPrice = stored.InclusiveTaxByPrice
	}
	if incoming.IsCancelUnknown {
		incoming.CancelAt = stored.CancelAt
		incoming.IsCancelUnknown = stored.IsCancelUnknown
	}
	if !incoming.CancelAt.IsZero() {
		incoming.CancelAt = selectPreciseTimestamp(stored.CancelAt, incoming.CancelAt)
	}
	incoming.ItemHistory = insertItemSnapshot(itemHistory, &stored, incoming.Items)
	incoming.Status = cmp.Or(incoming.Status, stored.Status)
	incoming.StartedAt = selectPreciseTimestamp(stored.StartedAt, incoming.StartedAt)
	incoming.EndedAt = selectPreciseTimestamp(stored.EndedAt, incoming.EndedAt)
	incoming.TrialEnd = selectPreciseTimestamp(stored.TrialEnd, incoming.TrialEnd)
	incoming.CycleAnchor = selectPreciseTimestamp(stored.CycleAnchor, incoming.CycleAnchor)
	incoming.PeriodStart = selectPreciseTimestamp(stored.PeriodStart, incoming.PeriodStart)
	return incoming
}

// insertItemSnapshot adds the items of olderExport to itemHistory, unless that cycle is already recorded or they are
// the latest snapshot and equal currentItems.
func insertItemSnapshot(itemHistory []ItemSnapshot, olderExport *Subscription, currentItems []Item) []ItemSnapshot {
	snapshot := ItemSnapshot{
		PeriodStart: cmp.Or(olderExport.PeriodStart, olderExport.StartedAt),
		Items:       olderExport.Items,
	}
	index, exists := slices.BinarySearchFunc(itemHistory, snapshot, func(a, b ItemSnapshot) int {
		return cmp.Compare(GetUnixMinute(a.PeriodStart), GetUnixMinute(b.PeriodStart))
	})
	if exists || len(snapshot.Items) == 0 || index == len(itemHistory) && slices.Equal(snapshot.Items, currentItems) {
		return itemHistory
	}
	return slices.Concat(itemHistory[:index], []ItemSnapshot{snapshot}, itemHistory[index:])
}
