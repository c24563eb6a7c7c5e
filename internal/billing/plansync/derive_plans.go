package plansync

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

const (
	// maxPlans keeps reports readable when each customer has a custom price.
	maxPlans = 200
	maxNotes = 5
	// otherPlansName is the name of the plan that groups the variants beyond maxPlans.
	otherPlansName = "Other prices"
)

// variantKey holds the pricing attributes that a per-customer CustomFee cannot express.
type variantKey struct {
	product, billingInterval string
	currency                 money.Currency
	// usageSignature is a serialization of the metered prices that a plan can represent.
	usageSignature string
	// isPriceUnknown is true if the fee is unknown, or if all revenue comes from usage that cannot be modelled.
	isPriceUnknown bool
}

// planVariant is a product with one variantKey. Each variant becomes a plan.
type planVariant struct {
	variantKey
	name               string
	meteredPrices      []*resolvedPrice
	notes              []string
	firstSubscribedDay calendar.Day
	subscriberCount    int
	offersByFees       map[annualFees]*listPriceOffer

	versions  []feeVersion
	isDefined bool
	// mergedInto, if not nil, is the variant that replaces this one.
	mergedInto *planVariant
}

// listPriceOffer is one list price of a variant, with the days on which customers subscribed to it.
type listPriceOffer struct {
	annualFees
	subscriptionDays []calendar.Day
	lastCustomer     string
}

type feeVersion struct {
	from calendar.Day
	annualFees
}

type planVariantSet map[variantKey]*planVariant

func (s planVariantSet) getOrCreateVariant(primaryPrice *resolvedPrice, items subscriptionItems) *planVariant {
	key := variantKey{
		product:         primaryPrice.product.key,
		billingInterval: primaryPrice.formatInterval(),
		currency:        primaryPrice.Currency,
	}
	var meteredPrices []*resolvedPrice
	var unknownPriceReasons []string
	for _, item := range items {
		switch price := item.price; {
		case !price.isModelled:
			unknownPriceReasons = append(unknownPriceReasons, price.unmodelledReason)
			key.isPriceUnknown = key.isPriceUnknown || price == primaryPrice && !price.IsMetered
		case price.IsMetered:
			meteredPrices = append(meteredPrices, price)
		}
	}
	slices.SortFunc(meteredPrices, func(a, b *resolvedPrice) int { return strings.Compare(a.signature, b.signature) })
	for _, price := range meteredPrices {
		key.usageSignature += price.signature
	}
	// Otherwise the variant would be treated as a free tier.
	key.isPriceUnknown = key.isPriceUnknown ||
		len(unknownPriceReasons) > 0 && len(meteredPrices) == 0 && items.computeAnnualFees().IsZero()
	variant := s[key]
	if variant == nil {
		variant = &planVariant{
			variantKey:         key,
			name:               primaryPrice.name,
			meteredPrices:      meteredPrices,
			firstSubscribedDay: calendar.MaxDay,
			offersByFees:       map[annualFees]*listPriceOffer{},
		}
		s[key] = variant
	}
	for _, reason := range unknownPriceReasons {
		variant.addNote(reason)
	}
	return variant
}

func (v *planVariant) addNote(text string) {
	if len(v.notes) < maxNotes && !slices.Contains(v.notes, text) {
		v.notes = append(v.notes, text)
	}
}

// recordSubscription counts each customer once per list price. Calls must be grouped by customer.
func (v *planVariant) recordSubscription(listPrice annualFees, customer string, day calendar.Day) {
	offer := v.offersByFees[listPrice]
	if offer == nil {
		offer = &listPriceOffer{annualFees: listPrice}
		v.offersByFees[listPrice] = offer
	}
	if offer.lastCustomer != customer {
		offer.lastCustomer = customer
		offer.subscriptionDays = append(offer.subscriptionDays, day)
		v.firstSubscribedDay = min(v.firstSubscribedDay, day)
		v.subscriberCount++
	}
}

// buildFeeVersions assigns effective dates to the list prices. A price becomes the list price on its first
// subscription day if, from that day, it has more subscribers than the previous list price. A price with one
// subscriber is treated as a custom fee unless subscriberCount <= 3.
func (v *planVariant) buildFeeVersions() {
	offers := slices.Collect(maps.Values(v.offersByFees))
	for _, offer := range offers {
		slices.Sort(offer.subscriptionDays)
	}
	slices.SortFunc(offers, func(a, b *listPriceOffer) int {
		return cmp.Or(
			cmp.Compare(a.subscriptionDays[0], b.subscriptionDays[0]),
			len(b.subscriptionDays)-len(a.subscriptionDays),
			b.flatFee.Cmp(a.flatFee),
			b.seatFee.Cmp(a.seatFee),
		)
	})
	currentOffer := offers[0]
	v.versions = []feeVersion{{from: 0, annualFees: currentOffer.annualFees}}
	for _, offer := range offers[1:] {
		earlierCount, _ := slices.BinarySearch(currentOffer.subscriptionDays, offer.subscriptionDays[0])
		if earlierCount > 0 && len(offer.subscriptionDays) > len(currentOffer.subscriptionDays)-earlierCount &&
			(len(offer.subscriptionDays) > 1 || v.subscriberCount <= 3) {
			currentOffer = offer
			v.versions = append(v.versions, feeVersion{from: offer.subscriptionDays[0], annualFees: offer.annualFees})
		}
	}
}

// buildPlans names the variants and returns the plan versions of those with a known price.
func (s planVariantSet) buildPlans() (plans []pricing.Plan, notes map[string][]string) {
	notes = map[string][]string{}
	var baseVariant *planVariant
	for _, variant := range s.mergeRareVariants() {
		if baseVariant == nil || baseVariant.product != variant.product {
			baseVariant = variant
		}
		name := variant.name + variant.formatNameSuffix(baseVariant)
		variant.name = name
		for suffix := 2; notes[pricing.NormalizeName(variant.name)] != nil; suffix++ {
			variant.name = fmt.Sprintf("%s %d", name, suffix)
		}
		variant.buildFeeVersions()
		if !variant.isPriceUnknown {
			versions := variant.buildPlanVersions()
			if err := (pricing.PlansFile{Plans: versions}).Validate(); err != nil {
				variant.addNote("Only invoices give its revenue: " + err.Error())
			} else {
				plans = append(plans, versions...)
				variant.isDefined = true
			}
		}
		notes[pricing.NormalizeName(variant.name)] = append([]string{}, variant.notes...)
	}
	return plans, notes
}

// mergeRareVariants merges the least used variants beyond maxPlans, and returns all variants sorted by product with
// the base variant first.
func (s planVariantSet) mergeRareVariants() []*planVariant {
	compareVariants := func(a, b *planVariant) int {
		return cmp.Or(
			strings.Compare(a.product, b.product),
			compareTrueFirst(!a.isPriceUnknown, !b.isPriceUnknown),
			compareTrueFirst(a.billingInterval == intervalMonthly, b.billingInterval == intervalMonthly),
			cmp.Compare(a.firstSubscribedDay, b.firstSubscribedDay),
			b.subscriberCount-a.subscriberCount,
			strings.Compare(a.billingInterval, b.billingInterval),
			cmp.Compare(a.currency, b.currency),
			strings.Compare(a.usageSignature, b.usageSignature),
		)
	}
	sortedVariants := slices.SortedFunc(maps.Values(s), func(a, b *planVariant) int {
		return cmp.Or(b.subscriberCount-a.subscriberCount, compareVariants(a, b))
	})
	if len(sortedVariants) > maxPlans {
		mergedVariants := planVariantSet{}
		for _, variant := range sortedVariants[maxPlans:] {
			key := variantKey{
				product:         pricing.NormalizeName(otherPlansName),
				billingInterval: intervalMonthly,
				currency:        variant.currency,
				isPriceUnknown:  variant.isPriceUnknown || variant.usageSignature != "",
			}
			if mergedVariants[key] == nil {
				mergedVariants[key] = &planVariant{
					variantKey:   key,
					name:         otherPlansName,
					offersByFees: map[annualFees]*listPriceOffer{{}: {subscriptionDays: []calendar.Day{0}}},
				}
				mergedVariants[key].addNote(
					fmt.Sprintf(
						"It holds the customers of all but the %d most common plans, each at its own fee. Only invoices give their usage charges.",
						maxPlans,
					),
				)
			}
			variant.mergedInto = mergedVariants[key]
		}
		sortedVariants = slices.AppendSeq(sortedVariants[:maxPlans], maps.Values(mergedVariants))
	}
	slices.SortFunc(sortedVariants, compareVariants)
	return sortedVariants
}

// formatNameSuffix returns the suffix that distinguishes the variant from baseVariant, which has the unqualified
// product name.
func (v *planVariant) formatNameSuffix(baseVariant *planVariant) string {
	var qualifiers []string
	if v.billingInterval != baseVariant.billingInterval {
		qualifiers = append(qualifiers, v.billingInterval)
	}
	if v.currency != baseVariant.currency && v.currency != "" {
		qualifiers = append(qualifiers, string(v.currency))
	}
	switch {
	case v.isPriceUnknown && !baseVariant.isPriceUnknown:
		qualifiers = append(qualifiers, "price unknown")
	case v.usageSignature == baseVariant.usageSignature || len(qualifiers) > 0 && v.usageSignature != "" && baseVariant.usageSignature != "":
	case v.usageSignature == "":
		qualifiers = append(qualifiers, "no usage price")
	case baseVariant.usageSignature == "":
		qualifiers = append(qualifiers, "with usage")
	default:
		qualifiers = append(qualifiers, "usage price of "+v.firstSubscribedDay.String())
	}
	if qualifiers == nil {
		return ""
	}
	return " (" + strings.Join(qualifiers, ", ") + ")"
}

func (v *planVariant) buildPlanVersions() (plans []pricing.Plan) {
	plan := pricing.Plan{Name: v.name, Currency: v.currency}
	for _, price := range v.meteredPrices {
		plan.Usage = append(plan.Usage, price.charge)
		plan.Minimum = plan.Minimum.Add(price.minimumCharge)
	}
	if len(v.meteredPrices) > 1 && plan.Minimum.IsPositive() {
		v.addNote(
			"Its flat usage amounts are modelled as one minimum over all its meters, so usage that is not yet invoiced can come out too low.",
		)
	}
	for _, version := range v.versions {
		plan.EffectiveFrom = version.from
		if v.billingInterval == intervalAnnual {
			plan.AnnualFee = version.flatFee
			plan.AnnualSeatFee = version.seatFee
		} else {
			plan.MonthlyFee = version.flatFee.MulRatio(1, 12)
			plan.SeatFee = version.seatFee.MulRatio(1, 12)
		}
		plans = append(plans, plan)
	}
	return plans
}
