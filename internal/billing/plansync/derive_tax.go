package plansync

import (
	"cmp"
	"maps"
	"slices"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// The revenue from a tax-inclusive price is below its amount, by a tax rate that varies per customer.

var hundred = money.NewFromInt(100)

// taxRate is the tax included in a price, as a percentage of the net amount.
type taxRate struct {
	percent money.Amount
	isKnown bool
}

func (r taxRate) computeNet(grossAmount money.Amount) money.Amount {
	return grossAmount.MulDiv(hundred, hundred.Add(r.percent))
}

// inferTaxRate returns the rate with the fewest decimals that reproduces net and tax, since invoice amounts are
// rounded.
func inferTaxRate(net, tax money.Amount, currency money.Currency) taxRate {
	exactPercent := tax.MulDiv(hundred, net)
	for decimals := range uint8(4) {
		candidate := (taxRate{
			percent: exactPercent.Round(decimals),
			isKnown: true,
		})
		if candidate.computeNet(net.Add(tax)).Round(currency.GetDecimals()) == net {
			return candidate
		}
	}
	return taxRate{percent: exactPercent, isKnown: true}
}

// invoicedTax is the inclusive tax rate of a price according to an invoice line for the days [from, until).
type invoicedTax struct {
	// priceID is empty if the invoice has no line detail. The rate then applies to all prices.
	priceID     string
	from, until calendar.Day
	taxRate
}

// collectInvoicedTaxes returns the invoiced tax rates sorted by day, or nil if no price is tax-inclusive.
func (h *subscriptionHistory) collectInvoicedTaxes() (invoicedTaxes []invoicedTax) {
	isTaxInclusive := slices.ContainsFunc(h.Items, func(item billing.Item) bool {
		_, hasStatedRate := h.InclusiveTaxByPrice[item.PriceID]
		return h.prices.getOrCreatePrice(item.PriceID).IsTaxInclusive && !hasStatedRate
	})
	hasTax := func(line billing.InvoiceLine) bool { return !line.InclusiveTax.IsZero() }
	if !isTaxInclusive && !slices.ContainsFunc(h.invoices, func(invoice *billing.Invoice) bool {
		return slices.ContainsFunc(invoice.Lines, hasTax)
	}) {
		return nil
	}
	for _, invoice := range h.invoices {
		for _, line := range invoice.Lines {
			if line.Type == billing.LineTypeOneOff || line.IsProration ||
				line.PriceID == "" && invoice.LineDetail != billing.DetailTotalOnly {
				continue
			}
			net := line.Amount
			tax := line.InclusiveTax
			if isTaxInclusive && (line.PriceID == "" || h.prices.getOrCreatePrice(line.PriceID).IsTaxInclusive) &&
				!slices.ContainsFunc(invoice.Lines, hasTax) {
				net = invoice.GetNetAmount()
				tax = invoice.Tax
			}
			if net.IsPositive() && !tax.IsNegative() {
				invoicedTaxes = append(invoicedTaxes, invoicedTax{
					priceID: line.PriceID,
					from:    h.getDay(cmp.Or(line.RenewsAt, line.From, invoice.IssuedAt)),
					until:   h.getDay(line.Until),
					taxRate: inferTaxRate(net, tax, invoice.Currency),
				})
			}
		}
	}
	slices.SortStableFunc(invoicedTaxes, func(a, b invoicedTax) int { return cmp.Compare(a.from, b.from) })
	return invoicedTaxes
}

// getTaxRates returns the inclusive tax rate of each item on day, or nil if there is no tax data. Precedence: the
// invoice that covers day, the subscription's rates, the nearest invoice.
func (h *subscriptionHistory) getTaxRates(
	day calendar.Day,
	items subscriptionItems,
	invoicedTaxes []invoicedTax,
) (rates []taxRate) {
	if len(invoicedTaxes)+len(h.InclusiveTaxByPrice) == 0 {
		return nil
	}
	for _, item := range items {
		var nearestTax invoicedTax
		for _, candidate := range invoicedTaxes {
			if (candidate.priceID == "" || candidate.priceID == item.price.ID) &&
				(!nearestTax.isKnown || candidate.from <= day) {
				nearestTax = candidate
			}
		}
		rate := nearestTax.taxRate
		isInvoiced := nearestTax.percent.IsPositive() && day < nearestTax.until
		percent, hasStatedRate := h.InclusiveTaxByPrice[item.price.ID]
		if hasStatedRate &&
			(!rate.isKnown || percent.IsPositive() && !isInvoiced) {
			rate = taxRate{percent: percent, isKnown: true}
		}
		rates = append(rates, rate)
	}
	return rates
}

// getItemTaxRate returns the inclusive tax rate of items[itemIndex].
func (s *subscriptionPeriod) getItemTaxRate(itemIndex int) taxRate {
	if s.taxRates != nil && s.taxRates[itemIndex].isKnown {
		return s.taxRates[itemIndex]
	}
	return taxRate{isKnown: !s.items[itemIndex].price.IsTaxInclusive}
}

// taxGroup identifies the prices that share one modal tax rate, so that equal gross prices have equal net prices.
type taxGroup struct {
	product        *productGroup
	currency       money.Currency
	isTaxInclusive bool
}

func (p *resolvedPrice) getTaxGroup() taxGroup {
	return taxGroup{product: p.product, currency: p.Currency, isTaxInclusive: p.IsTaxInclusive}
}

// removeInclusiveTax converts each price to net at the most common tax rate among its customers. Customers with
// another rate get the difference as a percentage discount, which scales with price changes.
func (index priceIndex) removeInclusiveTax(periodsByPayer map[string][]subscriptionPeriod) {
	customerCountsByGroup := map[taxGroup]map[taxRate]int{}
	for _, periods := range periodsByPayer {
		for group, rate := range propagateTaxRates(periods) {
			if customerCountsByGroup[group] == nil {
				customerCountsByGroup[group] = map[taxRate]int{}
			}
			customerCountsByGroup[group][rate]++
		}
	}
	modalRateByGroup := make(map[taxGroup]taxRate, len(customerCountsByGroup))
	for group, customerCountByRate := range customerCountsByGroup {
		modalRateByGroup[group] = slices.MinFunc(
			slices.Collect(maps.Keys(customerCountByRate)),
			func(a, b taxRate) int {
				return cmp.Or(customerCountByRate[b]-customerCountByRate[a], a.percent.Cmp(b.percent))
			},
		)
	}
	for _, price := range index.priceByID {
		price.removeTax(modalRateByGroup[price.getTaxGroup()])
	}
	for _, periods := range periodsByPayer {
		for i := range periods {
			periods[i].adjustDiscountForTax()
		}
	}
}

// propagateTaxRates fills unknown item tax rates with the customer's latest known rate, and returns the customer's
// latest rate per group.
func propagateTaxRates(periods []subscriptionPeriod) map[taxGroup]taxRate {
	latestRateByGroup := map[taxGroup]taxRate{}
	latestDayByGroup := map[taxGroup]calendar.Day{}
	var customerRate taxRate
	var customerRateDay calendar.Day
	for _, period := range periods {
		for i, item := range period.items {
			rate := period.getItemTaxRate(i)
			if rate.isKnown && (item.price.IsTaxInclusive || rate.percent.IsPositive()) &&
				period.from >= customerRateDay {
				customerRate = rate
				customerRateDay = period.from
			}
		}
	}
	for periodIndex := range periods {
		period := &periods[periodIndex]
		for i, item := range period.items {
			if !period.getItemTaxRate(i).isKnown && customerRate.isKnown {
				if period.taxRates == nil {
					period.taxRates = make([]taxRate, len(period.items))
				}
				period.taxRates[i] = customerRate
			}
			group := item.price.getTaxGroup()
			rate := period.getItemTaxRate(i)
			if rate.isKnown &&
				period.from >= latestDayByGroup[group] {
				latestRateByGroup[group] = rate
				latestDayByGroup[group] = period.from
			}
		}
	}
	return latestRateByGroup
}

func (p *resolvedPrice) removeTax(modalRate taxRate) {
	switch p.removedTaxRate = modalRate; {
	case !p.isModelled:
	case !modalRate.isKnown && p.IsTaxInclusive && (p.Amount == nil || !p.Amount.IsZero()):
		p.markUnmodelled("includes tax, and no invoice or tax rate says how much; import its invoices")
	case modalRate.percent.IsPositive():
		netPrice := *p.Price
		netPrice.Tiers = slices.Clone(netPrice.Tiers)
		if netPrice.Amount != nil {
			netPrice.Amount = new(modalRate.computeNet(*netPrice.Amount))
		}
		for i, tier := range netPrice.Tiers {
			netPrice.Tiers[i] = billing.PriceTier{
				UpTo:       tier.UpTo,
				Amount:     modalRate.computeNet(tier.Amount),
				FlatAmount: modalRate.computeNet(tier.FlatAmount),
			}
		}
		p.Price = &netPrice
		if p.IsMetered {
			p.buildCharge()
		}
	}
}

// adjustDiscountForTax adds to discountPercent the difference in net revenue between the period's tax rates and the
// modal rates. One discount applies to the whole bill, so items are weighted by their fees, if any.
func (s *subscriptionPeriod) adjustDiscountForTax() {
	var netAtCustomerRate, netAtModalRate money.Amount
	hasFees := s.items.computeAnnualFees().IsPositive()
	for i, item := range s.items {
		if price := item.price; price.isModelled {
			weight := hundred
			if hasFees {
				weight = subscriptionItems{item}.computeAnnualFees()
			}
			rate := cmp.Or(s.getItemTaxRate(i), price.removedTaxRate)
			netAtCustomerRate = netAtCustomerRate.Add(
				weight.MulDiv(hundred.Add(price.removedTaxRate.percent), hundred.Add(rate.percent)),
			)
			netAtModalRate = netAtModalRate.Add(weight)
		}
	}
	if netAtCustomerRate != netAtModalRate {
		s.discountPercent = hundred.Sub(hundred.Sub(s.discountPercent).MulDiv(netAtCustomerRate, netAtModalRate))
	}
}
