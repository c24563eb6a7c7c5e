package plansync

import (
	"cmp"
	"slices"
	"time"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

const statusCanceled = "canceled"

// subscriptionHistory is one subscription and its invoices.
type subscriptionHistory struct {
	*billing.Subscription
	invoices []*billing.Invoice
	prices   priceIndex
	zone     *time.Location
}

// billedLine is an invoice line with its resolved price and service period.
type billedLine struct {
	*billing.InvoiceLine
	invoice     *billing.Invoice
	price       *resolvedPrice
	from, until calendar.Day
}

// subscriptionPeriod is a range of days in which a subscription did not change.
type subscriptionPeriod struct {
	from, until     calendar.Day
	items           subscriptionItems
	anchorDay       int
	isTrial         bool
	discountPercent money.Amount
	// taxRates, if not nil, holds the inclusive tax rate of each item.
	taxRates []taxRate
}

// getDay returns the day of a timestamp in zone, or 0 if it is unset.
func (h *subscriptionHistory) getDay(timestamp calendar.Timestamp) calendar.Day {
	if timestamp.IsZero() {
		return 0
	}
	return timestamp.GetDay(h.zone)
}

// collectBilledLines returns the licensed and metered invoice lines, sorted by effective time.
func (h *subscriptionHistory) collectBilledLines() (licensedLines, meteredLines []billedLine) {
	licensedLines = make([]billedLine, 0, len(h.invoices))
	for _, invoice := range h.invoices {
		for i := range invoice.Lines {
			invoiceLine := &invoice.Lines[i]
			if invoiceLine.PriceID == "" || invoiceLine.Type == billing.LineTypeOneOff ||
				!invoiceLine.From.IsBefore(invoiceLine.Until) {
				continue
			}
			line := billedLine{
				InvoiceLine: invoiceLine,
				invoice:     invoice,
				price:       h.prices.getOrCreatePrice(invoiceLine.PriceID),
				from:        h.getDay(invoiceLine.From),
				until:       h.getDay(invoiceLine.Until),
			}
			isRenewal := func(other billing.InvoiceLine) bool {
				return other.Type == billing.LineTypeFee && !other.IsProration && other.From == invoiceLine.From
			}
			if line.price.IsMetered {
				meteredLines = append(meteredLines, line)
			} else if invoiceLine.Type != billing.LineTypeUsage && (!invoiceLine.IsProration || !slices.ContainsFunc(invoice.Lines, isRenewal)) {
				// A renewal at the same time supersedes a proration.
				licensedLines = append(licensedLines, line)
			}
		}
	}
	compareLines := func(a, b billedLine) int {
		if a.From != b.From {
			return a.From.ToTime().Compare(b.From.ToTime())
		}
		return cmp.Or(
			compareTrueFirst(b.IsProration, a.IsProration),
			a.invoice.IssuedAt.ToTime().Compare(b.invoice.IssuedAt.ToTime()),
		)
	}
	slices.SortStableFunc(licensedLines, compareLines)
	slices.SortStableFunc(meteredLines, compareLines)
	return licensedLines, meteredLines
}

func compareTrueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// buildPeriods splits the subscription's service range at every change.
func (h *subscriptionHistory) buildPeriods() (periods []subscriptionPeriod) {
	licensedLines, meteredLines := h.collectBilledLines()
	start, end := h.getServiceRange(slices.Concat(licensedLines, meteredLines))
	if h.Customer == "" || start == 0 || end <= start {
		return nil
	}
	itemStates := h.buildItemStates(licensedLines)
	trialFrom, trialUntil := h.getTrialRange(licensedLines)
	discountFrom := h.getDiscountStart(licensedLines)
	boundaries := append(
		make([]calendar.Day, 0, len(itemStates)+2*len(meteredLines)+4),
		trialFrom,
		trialUntil,
		discountFrom,
	)
	for i := range itemStates {
		boundaries = append(boundaries, itemStates[i].from)
	}
	for i := range meteredLines {
		boundaries = append(boundaries, meteredLines[i].from, meteredLines[i].until)
	}
	invoicedTaxes := h.collectInvoicedTaxes()
	for i := range invoicedTaxes {
		boundaries = append(boundaries, invoicedTaxes[i].from, invoicedTaxes[i].until)
	}
	currentLicensedItems, currentMeteredItems := h.splitItems(h.Items)
	anchorDay := h.getAnchorDay()
	forEachDayRange(boundaries, start, end, func(from, until calendar.Day) {
		for len(itemStates) > 1 && itemStates[1].from <= from {
			itemStates = itemStates[1:]
		}
		for len(meteredLines) > 0 && meteredLines[0].until <= from {
			meteredLines = meteredLines[1:]
		}
		period := subscriptionPeriod{
			from:      from,
			until:     until,
			items:     itemStates[0].items,
			anchorDay: cmp.Or(itemStates[0].anchorDay, anchorDay),
			isTrial:   from >= trialFrom && from < trialUntil,
		}
		if from >= discountFrom {
			period.discountPercent = h.DiscountPercent
		}
		meteredItems := findMeteredItems(meteredLines, from)
		// Usage is invoiced in arrears, so the latest days have no invoice line yet.
		if meteredItems == nil &&
			slices.EqualFunc(
				period.items,
				currentLicensedItems,
				func(a, b subscriptionItem) bool { return a.price == b.price },
			) {
			meteredItems = currentMeteredItems
		}
		for _, meteredItem := range meteredItems {
			period.items = period.items.addItem(meteredItem)
		}
		period.taxRates = h.getTaxRates(from, period.items, invoicedTaxes)
		lastIndex := len(periods) - 1
		if lastIndex >= 0 && periods[lastIndex].until == from &&
			periods[lastIndex].hasSameTerms(&period) {
			periods[lastIndex].until = until
		} else if len(period.items) > 0 {
			periods = append(periods, period)
		}
	})
	return periods
}

func (s *subscriptionPeriod) hasSameTerms(other *subscriptionPeriod) bool {
	return s.anchorDay == other.anchorDay && s.isTrial == other.isTrial &&
		s.discountPercent.Cmp(other.discountPercent) == 0 &&
		slices.Equal(s.items, other.items) &&
		slices.Equal(s.taxRates, other.taxRates)
}

func findMeteredItems(lines []billedLine, day calendar.Day) (meteredItems subscriptionItems) {
	for i := 0; i < len(lines) && lines[i].from <= day; i++ {
		if day < lines[i].until {
			meteredItems = meteredItems.addItem(subscriptionItem{price: lines[i].price})
		}
	}
	return meteredItems
}

// getServiceRange returns the subscription's days of service as [start, end).
func (h *subscriptionHistory) getServiceRange(lines []billedLine) (start, end calendar.Day) {
	var firstInvoicedDay, invoicedUntil, paidUntil calendar.Day
	for _, line := range lines {
		firstInvoicedDay = min(cmp.Or(firstInvoicedDay, line.from), line.from)
		invoicedUntil = max(invoicedUntil, line.until)
		if line.invoice.Status == billing.StatusPaid {
			paidUntil = max(paidUntil, line.until)
		}
	}
	cycleStart := h.getDay(h.PeriodStart)
	start = cmp.Or(h.getDay(h.StartedAt), firstInvoicedDay, cycleStart)
	switch {
	case h.Status == "incomplete" || h.Status == "incomplete_expired": // The first payment was never made.
		return start, start
	case !h.EndedAt.IsZero():
		return start, h.getDay(h.EndedAt)
	case h.Status == "paused": // The trial ended without a payment method.
		return start, max(cmp.Or(h.getDay(h.TrialEnd), cycleStart), paidUntil)
	case h.Status == "unpaid": // Stripe stopped payment retries, although cycles continue.
		return start, cmp.Or(paidUntil, firstInvoicedDay, cycleStart)
	case h.Status == statusCanceled:
		return start, max(invoicedUntil, h.getCycleEnd(cmp.Or(cycleStart, start)))
	case !h.CancelAt.IsZero() && !h.hasCycleSince(h.CancelAt):
		return start, h.getDay(h.CancelAt)
	}
	return start, calendar.MaxDay
}

// hasCycleSince reports whether a cycle started at or after end, as happens when a cancellation is withdrawn.
func (h *subscriptionHistory) hasCycleSince(end calendar.Timestamp) bool {
	isAtOrAfterEnd := func(timestamp calendar.Timestamp) bool {
		return billing.GetUnixMinute(timestamp) >= billing.GetUnixMinute(end)
	}
	return isAtOrAfterEnd(h.PeriodStart) || slices.ContainsFunc(h.invoices, func(invoice *billing.Invoice) bool {
		return slices.ContainsFunc(invoice.Lines, func(line billing.InvoiceLine) bool {
			return line.Type != billing.LineTypeOneOff && isAtOrAfterEnd(cmp.Or(line.RenewsAt, line.From))
		})
	})
}

// getCycleEnd returns the end of the first item's cycle that begins on start, or start if the cycle length is unknown.
func (h *subscriptionHistory) getCycleEnd(start calendar.Day) calendar.Day {
	if len(h.Items) == 0 {
		return start
	}
	switch price := h.prices.getOrCreatePrice(h.Items[0].PriceID); price.cycleCount {
	case 0:
		return start
	case 365:
		return start + calendar.Day(price.yearCount)
	default:
		return (start.GetMonth() + calendar.Month(12*price.yearCount/price.cycleCount)).GetNthDay(start.GetDayOfMonth())
	}
}

// getTrialRange returns the trial days [from, until). A trial can follow paid cycles.
func (h *subscriptionHistory) getTrialRange(lines []billedLine) (from, until calendar.Day) {
	until = h.getDay(h.TrialEnd)
	if h.Status == "trialing" {
		return h.getDay(h.PeriodStart), cmp.Or(until, calendar.MaxDay)
	}
	for _, line := range lines {
		if line.from < until && line.Amount.IsPositive() {
			from = max(from, line.until)
		}
	}
	return from, until
}

// getDiscountStart returns the end of the last cycle invoiced at full price, because a coupon has no start date.
func (h *subscriptionHistory) getDiscountStart(lines []billedLine) (from calendar.Day) {
	if h.DiscountPercent.IsZero() {
		return 0
	}
	for _, line := range lines {
		if !line.IsProration && line.price.isModelled && line.Amount.IsPositive() &&
			line.Amount.Add(line.InclusiveTax).Cmp(line.price.computeCycleFee(line.Quantity)) == 0 {
			from = max(from, line.until)
		}
	}
	return from
}

// getAnchorDay returns the day of the month on which cycles currently start, or 0 if unknown.
func (h *subscriptionHistory) getAnchorDay() int {
	anchorTime := cmp.Or(h.CycleAnchor, h.PeriodStart)
	if h.CycleAnchor.IsZero() && h.Status == "trialing" {
		anchorTime = h.TrialEnd
	}
	if anchorTime.IsZero() {
		return 0
	}
	day := h.getDay(anchorTime)
	if utcDay := anchorTime.GetDay(time.UTC); day < utcDay && utcDay.GetDayOfMonth() == 1 {
		return 31 // The last day of each month, which is the 1st in UTC.
	}
	return day.GetDayOfMonth()
}
