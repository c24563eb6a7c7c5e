package plansync

import (
	"cmp"
	"slices"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
)

// itemState holds a subscription's licensed items, effective from the day from.
type itemState struct {
	from  calendar.Day
	items subscriptionItems
	// invoicedUntil is the end of the invoiced cycle that lists these items, or 0 if there is none.
	invoicedUntil calendar.Day
	// anchorDay is set if the cycle anchor at that time differs from the current one.
	anchorDay int
}

// splitItems splits exported items into licensed and metered items.
func (h *subscriptionHistory) splitItems(items []billing.Item) (licensedItems, meteredItems subscriptionItems) {
	for _, item := range items {
		switch price := h.prices.getOrCreatePrice(item.PriceID); {
		case item.PriceID == "":
		case price.IsMetered:
			meteredItems = meteredItems.addItem(subscriptionItem{price: price})
		case len(items) == 1: // An export may omit the quantity.
			licensedItems = subscriptionItems{{price: price, quantity: max(item.Quantity, 1)}}
		default:
			licensedItems = licensedItems.addItem(subscriptionItem{price: price, quantity: max(item.Quantity, 0)})
		}
	}
	return licensedItems, meteredItems
}

// buildItemStates returns at least one state, sorted by day. The first state also applies to earlier days.
func (h *subscriptionHistory) buildItemStates(lines []billedLine) []itemState {
	currentItems, _ := h.splitItems(h.Items)
	events := groupLinesByEvent(lines)
	states := make([]itemState, 0, len(events)+2)
	lastState := itemState{items: inferInitialItems(events, currentItems)}
	if len(lastState.items) > 0 {
		states = append(states, lastState)
	}
	for _, event := range events {
		line := event[0]
		if line.IsProration {
			lastState.items = applyProration(lastState.items, event, false)
		} else {
			items := sumRenewalItems(event)
			for _, previousItem := range lastState.items { // An item on a longer cycle is not on every invoice.
				_, isCurrent := currentItems.findPrice(previousItem.price)
				_, isBilled := items.findPrice(previousItem.price)
				previousPrice := previousItem.price
				hasLongerCycle := previousPrice.yearCount*line.price.cycleCount >
					line.price.yearCount*previousPrice.cycleCount
				if isCurrent && !isBilled && hasLongerCycle {
					items = items.addItem(previousItem)
				}
			}
			lastState.items = items
			lastState.anchorDay = h.inferPreviousAnchor(line)
		}
		lastState.from = line.from
		lastState.invoicedUntil = line.until
		states = append(states, lastState)
	}
	for _, export := range h.ItemHistory {
		items, _ := h.splitItems(export.Items)
		states = insertExportedState(states, h.inferEffectiveDay(states, h.getDay(export.PeriodStart), items), items)
	}
	if len(h.Items) > 0 || len(states) == 0 {
		states = insertExportedState(
			states,
			h.inferEffectiveDay(states, cmp.Or(h.getDay(h.PeriodStart), lastState.from), currentItems),
			currentItems,
		)
	}
	return states
}

// inferEffectiveDay returns the day on which items, exported during the cycle that starts on cycleStart, took effect.
// On an invoice without line detail, a period that starts mid-cycle indicates a proration.
func (h *subscriptionHistory) inferEffectiveDay(
	states []itemState,
	cycleStart calendar.Day,
	items subscriptionItems,
) calendar.Day {
	if len(states) == 0 {
		return cycleStart
	}
	lastState := states[len(states)-1]
	if lastState.invoicedUntil == 0 {
		cycleStart = max(cycleStart, lastState.from)
	}
	if slices.Equal(lastState.items, items) {
		return cycleStart
	}
	var prorationBeforeCycle, prorationWithinCycle calendar.Day
	for _, invoice := range h.invoices {
		if invoice.LineDetail != billing.DetailTotalOnly || len(invoice.Lines) == 0 {
			continue
		}
		line := &invoice.Lines[0]
		from := h.getDay(line.From)
		end := h.getDay(cmp.Or(line.RenewsAt, line.Until))
		switch {
		case from <= max(lastState.from, lastState.invoicedUntil, h.getDay(h.StartedAt)) || from.GetDayOfMonth() == end.GetDayOfMonth() || h.getCycleEnd(from) <= end:
		case from <= cycleStart:
			prorationBeforeCycle = max(prorationBeforeCycle, from)
		case end <= h.getCycleEnd(cycleStart):
			prorationWithinCycle = min(cmp.Or(prorationWithinCycle, from), from)
		}
	}
	return cmp.Or(prorationBeforeCycle, prorationWithinCycle, cycleStart)
}

// groupLinesByEvent groups the lines that belong to one renewal or one subscription change.
func groupLinesByEvent(lines []billedLine) [][]billedLine {
	events := make([][]billedLine, 0, len(lines))
	for len(lines) > 0 {
		lineCount := 1
		for lineCount < len(lines) && lines[lineCount].From == lines[0].From && lines[lineCount].invoice == lines[0].invoice && lines[lineCount].IsProration == lines[0].IsProration {
			lineCount++
		}
		events = append(events, lines[:lineCount])
		lines = lines[lineCount:]
	}
	return events
}

// sumRenewalItems sums a renewal's lines by price. A tiered price has one line per tier.
func sumRenewalItems(event []billedLine) (items subscriptionItems) {
	for _, line := range event {
		quantity := max(line.Quantity, 0)
		if len(event) == 1 {
			quantity = max(quantity, 1)
		}
		items = items.addItem(subscriptionItem{price: line.price, quantity: quantity})
	}
	return items
}

// inferInitialItems returns the items before the first event, by reversing any prorations that precede the first
// renewal.
func inferInitialItems(events [][]billedLine, currentItems subscriptionItems) subscriptionItems {
	items := currentItems
	firstRenewalIndex := slices.IndexFunc(events, func(event []billedLine) bool { return !event[0].IsProration })
	if firstRenewalIndex == 0 || len(events) == 0 {
		return nil
	} else if firstRenewalIndex > 0 {
		items = sumRenewalItems(events[firstRenewalIndex])
		events = events[:firstRenewalIndex]
	}
	for _, event := range slices.Backward(events) {
		items = applyProration(items, event, true)
	}
	return items
}

// applyProration applies one change to previousItems, or reverses it if shouldReverse is true. A credit for unused
// time removes an item, and a charge for remaining time adds one. A zero-amount line removes an item that is present
// and adds one that is absent.
func applyProration(previousItems subscriptionItems, event []billedLine, shouldReverse bool) subscriptionItems {
	updatedItems := previousItems
	addedItems := subscriptionItems(nil)
	for _, line := range event {
		item := subscriptionItem{price: line.price, quantity: max(line.Quantity, 1)}
		updatedItems = updatedItems.removePrice(line.price)
		if line.Amount.IsZero() && !slices.Contains(previousItems, item) ||
			!line.Amount.IsZero() && line.Amount.IsNegative() == shouldReverse {
			addedItems = addedItems.removePrice(line.price).addItem(item)
		}
	}
	for _, item := range addedItems {
		updatedItems = updatedItems.addItem(item)
	}
	return updatedItems
}

// inferPreviousAnchor returns the anchor day of a whole-month renewal that predates the current anchor, or 0.
func (h *subscriptionHistory) inferPreviousAnchor(line billedLine) int {
	if !h.CycleAnchor.IsZero() && !line.From.IsBefore(h.CycleAnchor) {
		return 0
	}
	// One end may be clamped to the end of a shorter month.
	anchorDay := max(line.from.GetDayOfMonth(), line.until.GetDayOfMonth())
	if line.from.GetMonth().GetNthDay(anchorDay) != line.from ||
		line.until.GetMonth().GetNthDay(anchorDay) != line.until {
		return 0
	}
	return anchorDay
}

// insertExportedState inserts items, exported during the cycle that starts on day, into states. A change that no
// invoice dates yet takes effect at the end of the invoiced period.
func insertExportedState(states []itemState, day calendar.Day, items subscriptionItems) []itemState {
	findIndexAfter := func(day calendar.Day) int {
		i, _ := slices.BinarySearchFunc(states, day+1, func(state itemState, day calendar.Day) int {
			return cmp.Compare(state.from, day)
		})
		return i
	}
	i := findIndexAfter(day)
	if i > 0 && states[i-1].invoicedUntil > day {
		day = states[i-1].invoicedUntil
		if slices.ContainsFunc(states[i-1:findIndexAfter(day-1)], func(state itemState) bool {
			return slices.Equal(state.items, items)
		}) {
			return states
		}
		i = findIndexAfter(day)
		if states[i-1].invoicedUntil > day {
			return states
		}
	}
	return slices.Insert(states, i, itemState{from: day, items: items})
}
