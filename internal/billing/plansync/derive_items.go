package plansync

import (
	"cmp"
	"slices"
	"strings"

	"tokenmargin/internal/money"
)

// subscriptionItem is a price and its quantity. quantity is 0 for a metered price.
type subscriptionItem struct {
	price    *resolvedPrice
	quantity int64
}

// subscriptionItems is an immutable list of a subscription's items, sorted by price ID.
type subscriptionItems []subscriptionItem

func (i subscriptionItems) findPrice(price *resolvedPrice) (int, bool) {
	return slices.BinarySearchFunc(i, price, func(item subscriptionItem, price *resolvedPrice) int {
		return strings.Compare(item.price.ID, price.ID)
	})
}

func (b subscriptionItems) removePrice(price *resolvedPrice) subscriptionItems {
	if i, found := b.findPrice(price); found {
		return slices.Concat(b[:i], b[i+1:])
	}
	return b
}

// addItem returns a copy with item inserted, or with its quantity added to the item of the same price.
func (b subscriptionItems) addItem(item subscriptionItem) subscriptionItems {
	i, found := b.findPrice(item.price)
	if !found {
		return slices.Concat(b[:i], subscriptionItems{item}, b[i:])
	}
	b = slices.Clone(b)
	b[i].quantity += item.quantity
	return b
}

// recordPriceUsage marks prices with a quantity above 1 as per-seat, and counts products that are sold standalone.
func (i subscriptionItems) recordPriceUsage() {
	var licensedCount int
	var lastLicensedPrice *resolvedPrice
	for _, item := range i {
		if !item.price.IsMetered {
			licensedCount++
			lastLicensedPrice = item.price
			lastLicensedPrice.isPerSeat = lastLicensedPrice.isPerSeat || item.quantity > 1
		}
	}
	if licensedCount == 1 {
		lastLicensedPrice.product.standaloneCount++
	}
}

// computeAnnualFees returns the annualized fees of the licensed items with a known price.
func (i subscriptionItems) computeAnnualFees() (total money.Amount) {
	for _, item := range i {
		if item.price.isModelled && !item.price.IsMetered {
			total = total.Add(item.price.annualizeAmount(item.price.computeCycleFee(item.quantity)))
		}
	}
	return total
}

func (b subscriptionItems) getQuantity(price *resolvedPrice) int64 {
	i, _ := b.findPrice(price)
	return b[i].quantity
}

// findPrimaryItem returns the item that determines the plan name. It prefers licensed to metered, standalone products
// to add-ons, and base fees to per-seat fees.
func (i subscriptionItems) findPrimaryItem() subscriptionItem {
	return slices.MinFunc(i, func(x, y subscriptionItem) int {
		priceA := x.price
		priceB := y.price
		return cmp.Or(
			compareTrueFirst(!priceA.IsMetered, !priceB.IsMetered),
			compareTrueFirst(priceA.product.standaloneCount > 0, priceB.product.standaloneCount > 0),
			compareTrueFirst(!priceA.isPerSeat, !priceB.isPerSeat),
			subscriptionItems{
				y,
			}.computeAnnualFees().
				Cmp(subscriptionItems{x}.computeAnnualFees()),
			strings.Compare(priceA.name, priceB.name),
		)
	})
}

// computeListFees returns the list fees of primaryItem and its seats, and the seat count. Other items are add-ons.
func (b subscriptionItems) computeListFees(primaryItem subscriptionItem) (listPrice annualFees, seats int64) {
	seatItem := primaryItem
	if !primaryItem.price.IsMetered && primaryItem.price.isModelled {
		listPrice = primaryItem.price.computeListFees()
	}
	i := slices.IndexFunc(b, func(item subscriptionItem) bool {
		return item.price.isPerSeat && item.price.isModelled
	})
	if i >= 0 && !primaryItem.price.isPerSeat {
		seatItem = b[i]
		seatFees := seatItem.price.computeListFees()
		listPrice = annualFees{flatFee: listPrice.flatFee.Add(seatFees.flatFee), seatFee: seatFees.seatFee}
	}
	if seatItem.quantity > maxSeats {
		return listPrice, 1
	}
	return listPrice, max(seatItem.quantity, 1)
}
