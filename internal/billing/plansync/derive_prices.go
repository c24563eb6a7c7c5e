package plansync

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// A quantity above maxSeats is not treated as a seat count, and a fee above maxFee is treated as invalid and capped.
const (
	maxSeats = 10_000_000
	maxFee   = 1e12
)

// resolvedPrice is a Price with the attributes derived from its definition and its subscriptions.
type resolvedPrice struct {
	*billing.Price
	name string
	// cycleCount billing cycles last yearCount years.
	cycleCount, yearCount int64
	// isModelled is true if a plan can represent the price. Otherwise unmodelledReason is the user-facing explanation.
	isModelled       bool
	unmodelledReason string
	// charge and minimumCharge are the terms of a modelled metered price, and signature is their serialization.
	charge        pricing.Charge
	minimumCharge money.Amount
	signature     string
	product       *productGroup
	// isPerSeat is true if any subscription has a quantity above 1.
	isPerSeat bool
	// removedTaxRate is the inclusive tax rate that was removed from the amounts.
	removedTaxRate taxRate
}

// productGroup groups all prices with the same name, because Stripe Checkout can create a new product for each sale.
type productGroup struct {
	key string
	// standaloneCount is the number of times it was a subscription's only licensed item. It is 0 for an add-on.
	standaloneCount int
}

type priceIndex struct {
	priceByID    map[string]*resolvedPrice
	productByKey map[string]*productGroup
}

func newPriceIndex(prices []billing.Price) priceIndex {
	index := priceIndex{
		priceByID:    make(map[string]*resolvedPrice, len(prices)),
		productByKey: map[string]*productGroup{},
	}
	for i := range prices {
		index.addPrice(&prices[i])
	}
	return index
}

// getOrCreatePrice returns the price with the given id, creating an unmodelled one if it is unknown.
func (index priceIndex) getOrCreatePrice(id string) *resolvedPrice {
	if resolved := index.priceByID[id]; resolved != nil {
		return resolved
	}
	return index.addPrice(&billing.Price{ID: id})
}

func (index priceIndex) addPrice(price *billing.Price) *resolvedPrice {
	resolved := &resolvedPrice{Price: price, name: cmp.Or(strings.TrimSpace(price.Name), price.ProductID, price.ID)}
	key := pricing.NormalizeName(resolved.name)
	if index.productByKey[key] == nil {
		index.productByKey[key] = &productGroup{key: key}
	}
	resolved.product, index.priceByID[resolved.ID] = index.productByKey[key], resolved
	intervalCount := int64(min(max(resolved.IntervalCount, 1), 10_000))
	switch resolved.Interval {
	case "day":
		resolved.cycleCount = 365
		resolved.yearCount = intervalCount
	case "week":
		resolved.cycleCount = 365
		resolved.yearCount = 7 * intervalCount
	case "month":
		resolved.cycleCount = 12
		resolved.yearCount = intervalCount
	case "year":
		resolved.cycleCount = 1
		resolved.yearCount = intervalCount
	}
	var reason string
	switch {
	case resolved.Amount == nil && len(resolved.Tiers) == 0:
		reason = "has no amount or tiers in what was imported; run tokenmargin sync stripe, or import the prices with their tiers"
	case resolved.cycleCount == 0:
		reason = "has no interval in what was imported; export the subscriptions with the Interval column"
	case resolved.IsMetered:
		reason = resolved.buildCharge()
	}
	resolved.isModelled = true
	if reason != "" {
		resolved.markUnmodelled(reason)
	}
	return resolved
}

func (p *resolvedPrice) markUnmodelled(reason string) {
	p.isModelled, p.unmodelledReason = false, fmt.Sprintf(
		"Only invoices give the revenue of %s. It %s.",
		p.formatLabel(),
		reason,
	)
}

func (p *resolvedPrice) formatLabel() string {
	if p.name == p.ID {
		return p.ID
	}
	return p.name + " (" + p.ID + ")"
}

// buildCharge sets charge from a metered price. It returns a non-empty reason if a plan cannot represent the price.
func (p *resolvedPrice) buildCharge() (reason string) {
	p.charge = pricing.Charge{Meter: pricing.Meter(p.Meter), Per: p.PackageSize, Packs: p.PackageSize > 1}
	switch {
	case !slices.Contains(pricing.Meters, p.charge.Meter) || p.charge.Meter == pricing.MeterCredits:
		return "is metered, and nothing says what it counts; in Stripe, give the price the metadata tokenmargin_meter with " +
			"requests, tokens, input_tokens, output_tokens, cost, conversations or tasks, then import it again"
	case len(p.Tiers) == 0:
		p.charge.Price = *p.Amount
	case p.cycleCount != 12*p.yearCount:
		return "has tiers that do not start afresh each month, as a plan's do"
	case p.TierMode == pricing.VolumeTiers:
		p.charge.TierMode = pricing.VolumeTiers
	}
	lotSize := int64(1)
	for i, tier := range p.Tiers {
		price := multiplyCapped(tier.Amount, lotSize)
		if i == 0 && tier.FlatAmount.IsPositive() && price.IsZero() && tier.UpTo > 0 && p.charge.TierMode == "" {
			// A flat amount on the first tier is modelled as a minimum that the tier's units consume.
			p.minimumCharge = tier.FlatAmount
			price = tier.FlatAmount.MulRatio(1, tier.UpTo)
			if price.MulInt(tier.UpTo) != tier.FlatAmount {
				price = tier.FlatAmount
				lotSize = tier.UpTo
				p.charge.Per = tier.UpTo // Price per lot of tier.UpTo units, to keep the amount exact.
			}
		} else if !tier.FlatAmount.IsZero() {
			return "has tiers with flat amounts, which a plan cannot express"
		}
		p.charge.Tiers = append(p.charge.Tiers, pricing.Tier{UpTo: money.NewFromInt(tier.UpTo), Price: price})
	}
	p.signature = fmt.Sprint(
		p.charge.Meter,
		p.charge.Price,
		p.charge.Per,
		p.charge.Tiers,
		p.charge.TierMode,
		p.minimumCharge,
		";",
	)
	return ""
}

// computeCycleFee returns the fee per cycle for quantity units of a modelled licensed price.
func (p *resolvedPrice) computeCycleFee(quantity int64) (fee money.Amount) {
	if p.PackageSize > 1 {
		quantity = (quantity + p.PackageSize - 1) / p.PackageSize
	}
	if len(p.Tiers) == 0 {
		return multiplyCapped(*p.Amount, quantity)
	}
	var tierStart int64
	for _, tier := range p.Tiers {
		if tier.UpTo == 0 || quantity <= tier.UpTo {
			if p.TierMode == pricing.VolumeTiers {
				return multiplyCapped(tier.Amount, quantity).Add(multiplyCapped(tier.FlatAmount, 1))
			}
			return fee.Add(multiplyCapped(tier.Amount, quantity-tierStart)).Add(multiplyCapped(tier.FlatAmount, 1))
		}
		fee = fee.Add(multiplyCapped(tier.Amount, tier.UpTo-tierStart)).Add(multiplyCapped(tier.FlatAmount, 1))
		tierStart = tier.UpTo
	}
	return fee
}

// multiplyCapped returns price × quantity, capped at maxFee to prevent overflow.
func multiplyCapped(price money.Amount, quantity int64) money.Amount {
	if price.Abs().ToFloat64()*float64(quantity) > maxFee {
		return money.NewFromInt(maxFee)
	}
	return price.MulInt(quantity)
}

// annualizeAmount converts a per-cycle amount to a per-year amount. It is exact for monthly and yearly intervals.
func (p *resolvedPrice) annualizeAmount(amount money.Amount) money.Amount {
	return amount.MulRatio(p.cycleCount, p.yearCount)
}

// computeListFees splits a modelled licensed price into an annual flat fee and an annual per-seat fee.
func (p *resolvedPrice) computeListFees() annualFees {
	switch {
	case !p.isPerSeat || p.PackageSize > 1:
		return annualFees{flatFee: p.annualizeAmount(p.computeCycleFee(1))}
	case len(p.Tiers) > 0:
		return annualFees{
			flatFee: p.annualizeAmount(multiplyCapped(p.Tiers[0].FlatAmount, 1)),
			seatFee: p.annualizeAmount(multiplyCapped(p.Tiers[0].Amount, 1)),
		}
	}
	return annualFees{seatFee: p.annualizeAmount(p.computeCycleFee(1))}
}

// annualFees holds a plan's flat and per-seat fees for one year.
type annualFees struct{ flatFee, seatFee money.Amount }

// formatInterval returns a label for the price's billing interval.
func (p *resolvedPrice) formatInterval() string {
	switch {
	case p.cycleCount == 0 || p.cycleCount == 12*p.yearCount:
		return intervalMonthly
	case p.cycleCount == p.yearCount:
		return intervalAnnual
	case p.cycleCount == 4*p.yearCount:
		return "quarterly"
	case p.IntervalCount > 1:
		return fmt.Sprintf("every %d %ss", p.IntervalCount, p.Interval)
	}
	return "every " + p.Interval
}

const intervalMonthly, intervalAnnual = "monthly", "annual"
