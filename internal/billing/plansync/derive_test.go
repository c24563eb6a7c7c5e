package plansync

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usage"
)

// mustParseNoon returns noon UTC on monthDay (MM-DD) of 2026.
func mustParseNoon(monthDay string) calendar.Timestamp {
	parsedTime, err := time.Parse(time.DateTime, "2026-"+monthDay+" 12:00:00")
	if err != nil {
		panic(err)
	}
	return calendar.NewTimestamp(parsedTime)
}

func newRecurringPrice(id, name, amount, interval string, intervalCount int) billing.Price {
	return billing.Price{
		ID:            id,
		Name:          name,
		Currency:      money.USD,
		Amount:        new(money.MustParse(amount)),
		Interval:      interval,
		IntervalCount: intervalCount,
	}
}

func newTestPrices() []billing.Price {
	newMeteredPrice := func(id, meter, amount string) billing.Price {
		price := newRecurringPrice(id, "Usage", amount, "month", 1)
		price.IsMetered = true
		price.Meter = meter
		return price
	}
	applyTiers := func(price billing.Price, mode string, tiers ...billing.PriceTier) billing.Price {
		price.Amount = nil
		price.TierMode = mode
		price.Tiers = tiers
		return price
	}
	seatTiers := []billing.PriceTier{{UpTo: 5, Amount: money.NewFromInt(10)}, {Amount: money.NewFromInt(8)}}
	euroPrice := newRecurringPrice("pro_eur", "Pro", "18", "month", 1)
	perThousandPrice := newMeteredPrice("thousands", "tokens", "0.5")
	euroPrice.Currency = "EUR"
	perThousandPrice.PackageSize = 1000
	return []billing.Price{
		newRecurringPrice("free", "Free", "0", "month", 1),
		newRecurringPrice("basic", "Basic", "10", "month", 1),
		newRecurringPrice("pro", "Pro", "20", "month", 1),
		newRecurringPrice("pro25", "Pro", "25", "month", 1),
		newRecurringPrice("pro_year", "Pro", "200", "year", 1),
		newRecurringPrice("pro_quarter", "Pro", "54", "month", 3),
		newRecurringPrice("pass", "Pass", "8.4", "week", 1),
		newRecurringPrice("seat", "Team", "30", "month", 1),
		newRecurringPrice("extra", "Extra seat", "5", "month", 1),
		newRecurringPrice("sso", "SSO", "50", "month", 1),
		newRecurringPrice("no_interval", "", "15", "", 0),
		newRecurringPrice("price_1", "", "15", "month", 0),
		euroPrice,
		perThousandPrice,
		newMeteredPrice("calls", "requests", "0.02"),
		newMeteredPrice("calls3", "requests", "0.03"),
		newMeteredPrice("widgets", "", "1"),
		applyTiers(newRecurringPrice("graduated", "Graduated", "0", "month", 1), "graduated", seatTiers...),
		applyTiers(newRecurringPrice("volume", "Volume", "0", "month", 1), "volume", seatTiers...),
		applyTiers(
			newMeteredPrice("thirds", "requests", "0"),
			"graduated",
			billing.PriceTier{UpTo: 3000, FlatAmount: money.NewFromInt(40)},
			billing.PriceTier{Amount: money.MustParse("0.05")},
		),
		applyTiers(
			newMeteredPrice("bundle", "requests", "0"),
			"graduated",
			billing.PriceTier{UpTo: 1000, FlatAmount: money.NewFromInt(40)},
			billing.PriceTier{Amount: money.MustParse("0.05")},
		),
	}
}

// newSubscription returns an active subscription. Each item is "price" or "price*quantity".
func newSubscription(id, start string, items ...string) billing.Subscription {
	subscription := billing.Subscription{
		ID:          id,
		Customer:    id[:1],
		Status:      "active",
		StartedAt:   mustParseNoon(start),
		CycleAnchor: mustParseNoon(start),
		PeriodStart: mustParseNoon(start),
	}
	for _, text := range items {
		item := billing.Item{Quantity: 1}
		_, _ = fmt.Sscan(strings.Replace(text, "*", " ", 1), &item.PriceID, &item.Quantity)
		subscription.Items = append(subscription.Items, item)
	}
	return subscription
}

func applyChange(subscription billing.Subscription, change func(*billing.Subscription)) billing.Subscription {
	change(&subscription)
	return subscription
}

func setPeriodStart(subscription billing.Subscription, cycleStart string) billing.Subscription {
	subscription.PeriodStart = mustParseNoon(cycleStart)
	return subscription
}

// newPaidInvoice returns a paid invoice. Each line is "kind from until price quantity amount", where kind is fee,
// usage or change.
func newPaidInvoice(subscription string, lines ...string) billing.Invoice {
	invoice := billing.Invoice{
		Customer:     subscription[:1],
		Subscription: subscription,
		Status:       billing.StatusPaid,
		Currency:     money.USD,
	}
	for _, text := range lines {
		var kind, from, until, amount string
		line := billing.InvoiceLine{Type: billing.LineTypeFee}
		if _, err := fmt.Sscan(text, &kind, &from, &until, &line.PriceID, &line.Quantity, &amount); err != nil {
			panic(err)
		}
		line.From = mustParseNoon(from)
		line.Until = mustParseNoon(until)
		line.Amount = money.MustParse(amount)
		line.IsProration = kind == "change"
		if kind == "usage" {
			line.Type = billing.LineTypeUsage
		}
		invoice.Lines = append(invoice.Lines, line)
	}
	return invoice
}

func setStatus(invoice billing.Invoice, status billing.InvoiceStatus) billing.Invoice {
	invoice.Status = status
	return invoice
}

// formatDerivedPlans returns one line per plan version and per subscription.
func formatDerivedPlans(derivedPlans DerivedPlans) (lines []string) {
	formatDay := func(day calendar.Day) string {
		if day == calendar.MaxDay {
			return ""
		}
		return day.String()[5:]
	}
	formatIf := func(condition bool, format string, args ...any) string {
		if !condition {
			return ""
		}
		return fmt.Sprintf(format, args...)
	}
	formatAmount := func(name string, amount money.Amount) string {
		return formatIf(!amount.IsZero(), " %s=%s", name, amount)
	}
	for _, plan := range derivedPlans.Plans {
		text := plan.Name + ":" + formatIf(
			plan.EffectiveFrom != 0,
			" from=%s",
			formatDay(plan.EffectiveFrom),
		) + formatIf(plan.Currency != money.USD, " %s", plan.Currency) +
			formatAmount("month", plan.MonthlyFee) + formatAmount(
			"seat",
			plan.SeatFee,
		) + formatAmount("year", plan.AnnualFee) + formatAmount("minimum", plan.Minimum)
		for _, charge := range plan.Usage {
			text += formatAmount(string(charge.Meter), charge.Price) + formatIf(
				charge.Per > 1,
				"/%d",
				charge.Per,
			) + formatIf(charge.Tiers != nil, " %s=%v", charge.Meter, charge.Tiers)
		}
		lines = append(lines, text)
	}
	for _, subscription := range derivedPlans.Subscriptions {
		lines = append(
			lines,
			fmt.Sprintf(
				"%s %s..%s %s",
				subscription.Customer,
				formatDay(subscription.Start),
				formatDay(subscription.Until),
				subscription.Plan,
			)+formatIf(subscription.Seats != 1, " seats=%d", subscription.Seats)+
				formatIf(
					subscription.AnchorDay != subscription.Start.GetDayOfMonth(),
					" anchor=%d",
					subscription.AnchorDay,
				)+formatIf(subscription.TrialUntil != 0, " trial=%s", formatDay(subscription.TrialUntil))+
				formatAmount("off", subscription.DiscountPercent)+formatIf(
				subscription.CustomFee != nil,
				" fee=%s",
				subscription.CustomFee,
			),
		)
	}
	return lines
}

func TestDerivePlansFromSubscriptionsAndInvoices(t *testing.T) {
	type subs = []billing.Subscription
	type invoices = []billing.Invoice
	status := func(status string) func(*billing.Subscription) {
		return func(subscription *billing.Subscription) { subscription.Status = status }
	}
	for name, testCase := range map[string]struct {
		subs         subs
		invoices     invoices
		expected     string
		expectedNote string
	}{
		"an upgrade in mid-cycle": {
			subs: subs{setPeriodStart(newSubscription("a", "01-10", "pro"), "03-10")},
			invoices: invoices{newPaidInvoice("a", "fee 01-10 02-10 basic 1 10"), newPaidInvoice("a", "fee 02-10 03-10 basic 1 10"),
				newPaidInvoice("a", "change 02-24 03-10 basic 1 -5", "change 02-24 03-10 pro 1 10", "fee 03-10 04-10 pro 1 20")},
			expected: "Basic: month=10 | Pro: month=20 | a 01-10..02-24 Basic | a 02-24.. Pro anchor=10"},
		"a credit tells what was held before the first invoice": {
			subs: subs{setPeriodStart(newSubscription("a", "01-10", "seat*8"), "03-10")},
			invoices: invoices{
				newPaidInvoice("a", "change 02-24 03-10 seat 8 120", "change 02-24 03-10 seat 5 -75", "fee 03-10 04-10 seat 8 240"),
			},
			expected: "Team: seat=30 | a 01-10..02-24 Team seats=5 | a 02-24.. Team seats=8 anchor=10"},
		"an upgrade from a free price, whose credit is 0": {
			subs: subs{newSubscription("a", "01-10", "pro")},
			invoices: invoices{
				newPaidInvoice("a", "fee 01-10 02-10 free 1 0"),
				newPaidInvoice("a", "change 01-20 02-10 free 1 0", "change 01-20 02-10 pro 1 13.55"),
			},
			expected: "Free: | Pro: month=20 | a 01-10..01-20 Free | a 01-20.. Pro anchor=10"},
		"a voided upgrade never happened": {
			subs: subs{newSubscription("a", "01-10", "basic")},
			invoices: invoices{
				newPaidInvoice("a", "fee 01-10 02-10 basic 1 10"),
				setStatus(newPaidInvoice("a", "change 01-20 02-10 basic 1 -6", "change 01-20 02-10 pro 1 13"), billing.StatusVoid),
			},
			expected: "Basic: month=10 | a 01-10.. Basic"},
		"a change that no invoice dates yet waits for the next cycle": {
			subs:     subs{newSubscription("a", "01-10", "pro")},
			invoices: invoices{newPaidInvoice("a", "fee 01-10 02-10 basic 1 10")},
			expected: "Basic: month=10 | Pro: month=20 | a 01-10..02-10 Basic | a 02-10.. Pro"},
		"invoices that are newer than the export win": {
			subs: subs{newSubscription("a", "01-10", "basic")},
			invoices: invoices{
				newPaidInvoice("a", "fee 01-10 02-10 basic 1 10"),
				newPaidInvoice("a", "change 01-20 02-10 basic 1 -6", "change 01-20 02-10 pro 1 13"),
			},
			expected: "Basic: month=10 | Pro: month=20 | a 01-10..01-20 Basic | a 01-20.. Pro anchor=10"},
		"earlier exports stand in for invoices": {
			subs: subs{applyChange(setPeriodStart(newSubscription("a", "01-10", "seat*4"), "04-10"), func(subscription *billing.Subscription) {
				subscription.ItemHistory = []billing.ItemSnapshot{{PeriodStart: mustParseNoon("02-10"), Items: []billing.Item{{PriceID: "seat", Quantity: 2}}}}
			})},
			expected: "Team: seat=30 | a 01-10..04-10 Team seats=2 | a 04-10.. Team seats=4"},
		"going annual moves the anchor": {
			subs: subs{
				applyChange(setPeriodStart(newSubscription("a", "01-31", "pro_year"), "03-15"), func(subscription *billing.Subscription) { subscription.CycleAnchor = mustParseNoon("03-15") }),
			},
			invoices: invoices{newPaidInvoice("a", "fee 01-31 02-28 pro 1 20"), newPaidInvoice("a", "fee 02-28 03-31 pro 1 20"),
				newPaidInvoice("a", "change 03-15 03-31 pro 1 -10", "fee 03-15 12-31 pro_year 1 200")},
			expected: "Pro: month=20 | Pro (annual): year=200 | a 01-31..03-15 Pro | a 03-15.. Pro (annual)"},
		"a trial, with cycles from its end": {
			subs: subs{applyChange(newSubscription("a", "01-10", "pro"), func(subscription *billing.Subscription) {
				subscription.TrialEnd = mustParseNoon("01-24")
				subscription.CycleAnchor = mustParseNoon("01-24")
			})},
			expected: "Pro: month=20 | a 01-10.. Pro anchor=24 trial=01-24"},
		"a later trial leaves the paid past alone": {
			subs: subs{
				applyChange(setPeriodStart(newSubscription("a", "01-10", "pro"), "03-10"), func(subscription *billing.Subscription) { subscription.TrialEnd = mustParseNoon("03-10") }),
			},
			invoices: invoices{
				newPaidInvoice("a", "fee 01-10 02-10 pro 1 20"),
				newPaidInvoice("a", "fee 02-10 03-10 pro 1 0"),
			},
			expected: "Pro: month=20 | a 01-10..02-10 Pro | a 02-10.. Pro trial=03-10"},
		"every way to end": {
			subs: subs{
				applyChange(newSubscription("a", "01-10", "pro"), func(subscription *billing.Subscription) {
					subscription.Status = "canceled"
					subscription.EndedAt = mustParseNoon("03-10")
				}),
				applyChange(newSubscription("b", "01-10", "pro"), status("incomplete")), applyChange(newSubscription("c", "01-10", "pro"), status("incomplete_expired")),
				applyChange(newSubscription("d", "01-10", "pro"), func(subscription *billing.Subscription) {
					subscription.Status = "paused"
					subscription.TrialEnd = mustParseNoon("01-24")
				}),
				applyChange(setPeriodStart(newSubscription("e", "01-10", "pro"), "04-10"), status("unpaid")), applyChange(newSubscription("f", "01-10", "pro"), status("past_due")),
				applyChange(setPeriodStart(newSubscription("g", "01-10", "pro"), "02-10"), status("canceled")),
			},
			invoices: invoices{
				newPaidInvoice("e", "fee 01-10 02-10 pro 1 20"),
				setStatus(newPaidInvoice("e", "fee 02-10 03-10 pro 1 20"), billing.StatusOpen),
			},
			expected: "Pro: month=20 | a 01-10..03-10 Pro | d 01-10..01-24 Pro trial=01-24 | e 01-10..02-10 Pro | f 01-10.. Pro | g 01-10..03-10 Pro"},
		"other intervals and currencies": { // 8.40 a week is 1.20 a day, and 438 a year.
			subs: subs{
				newSubscription("a", "01-01", "pro"),
				newSubscription("b", "01-02", "pro_quarter"),
				newSubscription("c", "01-03", "pro_eur"),
				newSubscription("d", "01-01", "pass"),
			},
			expected: "Pass: month=36.5 | Pro: month=20 | Pro (EUR): EUR month=18 | Pro (quarterly): month=18 | " +
				"a 01-01.. Pro | b 01-02.. Pro (quarterly) | c 01-03.. Pro (EUR) | d 01-01.. Pass"},
		"a base, seats and usage": {
			subs:     subs{newSubscription("a", "01-01", "pro", "extra*3", "calls", "thousands")},
			expected: "Pro: month=20 seat=5 requests=0.02 tokens=0.5/1000 | a 01-01.. Pro seats=3"},
		"an add-on does not name the plan": {
			subs:     subs{newSubscription("a", "01-01", "seat*2"), newSubscription("b", "01-01", "sso", "seat*3")},
			expected: "Team: seat=30 | a 01-01.. Team seats=2 | b 01-01.. Team seats=3 fee=140"},
		"several subscriptions at once": {
			subs: subs{
				newSubscription("a1", "01-01", "free"), newSubscription("a2", "02-05", "pro"),
				applyChange(newSubscription("a3", "03-09", "basic"), func(subscription *billing.Subscription) {
					subscription.EndedAt = mustParseNoon("04-09")
					subscription.DiscountPercent = money.NewFromInt(50)
				}),
			},
			expected: "Free: | Pro: month=20 | a 01-01..02-05 Free | a 02-05..03-09 Pro | a 03-09..04-09 Pro anchor=5 fee=25 | a 04-09.. Pro anchor=5"},
		"two currencies are not added": {
			subs:     subs{newSubscription("a1", "01-01", "pro_eur"), newSubscription("a2", "01-01", "basic")},
			expected: "Pro: EUR month=18 | a 01-01.. Pro", expectedNote: "another currency"},
		"tiered seats": { // 5 × 10 + 2 × 8, and 7 × 8.
			subs: subs{
				newSubscription("a", "01-01", "graduated*7"),
				newSubscription("b", "01-01", "volume*7"),
				newSubscription("c", "01-01", "volume*5"),
			},
			invoices: invoices{newPaidInvoice("a", "fee 01-01 02-01 graduated 5 50", "fee 01-01 02-01 graduated 2 16")},
			expected: "Graduated: seat=10 | Volume: seat=10 | a 01-01.. Graduated seats=7 fee=66 | b 01-01.. Volume seats=7 fee=56 | c 01-01.. Volume seats=5"},
		"a flat first tier is a minimum": {
			subs:     subs{newSubscription("a", "01-01", "bundle")},
			expected: "Usage: minimum=40 requests=[{1000 0.04} {0 0.05}] | a 01-01.. Usage"},
		"a flat first tier that does not divide": {
			subs:     subs{newSubscription("a", "01-01", "thirds")},
			expected: "Usage: minimum=40/3000 requests=[{3000 40} {0 150}] | a 01-01.. Usage"},
		"an unknown meter is not guessed": {
			subs:         subs{newSubscription("a", "01-01", "pro", "widgets")},
			expected:     "Pro: month=20 | a 01-01.. Pro",
			expectedNote: "tokenmargin_meter"},
		"an unknown meter alone is no free tier": {
			subs:         subs{newSubscription("a", "01-01", "widgets")},
			expected:     "a 01-01.. Usage",
			expectedNote: "tokenmargin_meter",
		},
		"an earlier usage price": {
			subs:     subs{setPeriodStart(newSubscription("a", "01-01", "pro", "calls3"), "02-01")},
			invoices: invoices{newPaidInvoice("a", "fee 02-01 03-01 pro 1 20", "usage 01-01 02-01 calls 100 2")},
			expected: "Pro: month=20 requests=0.02 | Pro (usage price of 2026-02-01): month=20 requests=0.03 | " +
				"a 01-01..02-01 Pro | a 02-01.. Pro (usage price of 2026-02-01)"},
		"a price rise leaves old customers their price": {
			subs: subs{
				newSubscription("a", "01-05", "pro"),
				newSubscription("b", "03-01", "pro25"),
				newSubscription("c", "03-02", "pro25"),
			},
			expected: "Pro: month=20 | Pro: from=03-01 month=25 | a 01-05.. Pro fee=20 | b 03-01.. Pro | c 03-02.. Pro"},
		"one customer's deal is no version": {
			subs: subs{
				newSubscription("a", "01-01", "pro25"),
				newSubscription("b", "01-02", "pro25"),
				newSubscription("c", "01-03", "pro25"),
				newSubscription("d", "02-01", "pro"),
			},
			expected: "Pro: month=25 | a 01-01.. Pro | b 01-02.. Pro | c 01-03.. Pro | d 02-01.. Pro fee=20"},
		"a coupon counts from the first cycle that shows it": {
			subs: subs{
				applyChange(setPeriodStart(newSubscription("a", "01-01", "pro"), "02-01"), func(subscription *billing.Subscription) { subscription.DiscountPercent = money.NewFromInt(25) }),
			},
			invoices: invoices{
				newPaidInvoice("a", "fee 01-01 02-01 pro 1 20"),
				newPaidInvoice("a", "fee 02-01 03-01 pro 1 15"),
			},
			expected: "Pro: month=20 | a 01-01..02-01 Pro | a 02-01.. Pro off=25"},
		"a price with only an id and an amount": {
			subs:     subs{newSubscription("a", "01-01", "price_1")},
			expected: "price_1: month=15 | a 01-01.. price_1",
		},
		"an amount without an interval": {
			subs:         subs{newSubscription("a", "01-01", "no_interval")},
			expected:     "a 01-01.. no_interval",
			expectedNote: "Interval column",
		},
		"a price that nothing describes": {
			subs:         subs{newSubscription("a", "01-01", "price_9")},
			expected:     "a 01-01.. price_9",
			expectedNote: "no amount",
		},
		"invoices without their subscription": {
			invoices: invoices{
				newPaidInvoice("a", "fee 01-10 02-10 pro 1 20"),
				newPaidInvoice("a", "fee 02-10 03-10 pro 1 20"),
				newPaidInvoice("b", "fee 01-10 02-10 price_9 1 5"),
			},
			expected: "Pro: month=20 | a 01-10..03-10 Pro"},
	} {
		t.Run(name, func(t *testing.T) {
			actual := DerivePlans(&billing.Records{
				Prices:        newTestPrices(),
				Subscriptions: testCase.subs,
				Invoices:      testCase.invoices,
			}, time.UTC, nil, nil)
			if diff := cmp.Diff(strings.Split(testCase.expected, " | "), formatDerivedPlans(actual)); diff != "" {
				t.Error(diff)
			}
			notes := strings.Join(actual.NotesByPlan[pricing.NormalizeName(actual.Subscriptions[0].Plan)], " ")
			if !strings.Contains(notes, testCase.expectedNote) || testCase.expectedNote == "" && notes != "" {
				t.Errorf("the notes are %q, expected %q", notes, testCase.expectedNote)
			}
		})
	}
}

func TestDerivePlansAnchorsToMonthEndWestOfUTC(t *testing.T) {
	subscription := newSubscription("a", "05-01", "pro")
	subscription.StartedAt = calendar.NewTimestamp(time.Date(2026, time.May, 1, 0, 0, 0, 0, time.UTC))
	subscription.CycleAnchor = subscription.StartedAt
	actual := formatDerivedPlans(DerivePlans(&billing.Records{
		Prices:        newTestPrices(),
		Subscriptions: []billing.Subscription{subscription},
	}, time.FixedZone("", -8*3600), nil, nil))
	if expected := "a 04-30.. Pro anchor=31"; actual[1] != expected {
		t.Errorf("actual %q, expected %q", actual[1], expected)
	}
}

func TestDerivePlansMergesPlansBeyondLimit(t *testing.T) {
	var records billing.Records
	for n := range maxPlans + 2 {
		id := fmt.Sprintf("price_%03d", n)
		records.Prices = append(records.Prices, newRecurringPrice(id, "", fmt.Sprint(n+1), "month", 1))
		records.Subscriptions = append(
			records.Subscriptions,
			applyChange(
				newSubscription(id, "01-01", id),
				func(subscription *billing.Subscription) { subscription.Customer = id },
			),
		)
	}
	actual := DerivePlans(&records, time.UTC, nil, nil)
	lines := formatDerivedPlans(actual)
	if len(actual.Plans) != maxPlans+1 ||
		lines[len(lines)-1] != "price_201 01-01.. Other prices fee=202" {
		t.Errorf("%d plans, ending in %q", len(actual.Plans), lines[len(lines)-1])
	}
}

func TestDerivePlansLinksCustomerAliases(t *testing.T) {
	records := billing.Records{Prices: newTestPrices(), Customers: []billing.Customer{
		{ID: "a", Name: "Acme", Email: "Ops@acme.example", Aliases: []string{"org-1"}},
		{ID: "b", Name: "Acme again", Aliases: []string{"org-1"}},
		{ID: "c", Name: "Has own rows", Aliases: []string{"globex"}},
		{ID: "d", Name: "Has an own link", Aliases: []string{"initech"}},
		{ID: "e", Email: "shared@example.com"}, {ID: "f", Email: "shared@example.com", Aliases: []string{"a"}},
		{ID: "g", Email: "tied@example.com"}, {ID: "h", Email: "tied@example.com"},
	},
		Subscriptions: []billing.Subscription{
			newSubscription("b", "01-01", "pro"),
			newSubscription("c", "01-01", "pro"),
			newSubscription("d", "01-01", "pro"),
			newSubscription("f", "01-01", "pro"),
		}}
	userLinks := []usage.CustomerLink{
		{Field: usage.CustomerID, Value: "d", Customer: "mine", Name: "Mine"},
		{Field: usage.CustomerID, Value: "initech", Customer: "other"},
	}
	derived := DerivePlans(&records, time.UTC, userLinks, []pricing.Subscription{{Customer: "globex"}})
	var actual []string
	for _, customerLink := range derived.Links {
		actual = append(actual, customerLink.Value+customerLink.Name+">"+customerLink.Customer)
	}
	expected := []string{
		"b>a",
		"c>globex",
		"org-1>a",
		"Ops@acme.example>a",
		"ops@acme.example>a",
		"shared@example.com>f",
		"Acme>a",
		"Has own rows>globex",
		"shared@example.com>e",
		"shared@example.com>f",
		"tied@example.com>g",
		"tied@example.com>h",
		"a 01-01.. Pro",
		"f 01-01.. Pro",
		"globex 01-01.. Pro",
		"mine 01-01.. Pro",
	}
	if diff := cmp.Diff(expected, slices.Concat(actual, formatDerivedPlans(derived)[1:])); diff != "" {
		t.Error(diff)
	}
}

// Exports can be incomplete and inconsistent with each other.
func TestDerivePlansReturnsValidSubscriptionsForRandomInput(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	prices := newTestPrices()
	pickPriceID := func() string { return prices[random.IntN(len(prices))].ID }
	pickTimestamp := func() (timestamp calendar.Timestamp) {
		if n := random.IntN(12); n > 0 {
			timestamp = calendar.NewTimestamp(mustParseNoon("01-01").ToTime().AddDate(0, 0, 15*n))
		}
		return timestamp
	}
	checkedCount := 0
	for range 2000 {
		records := billing.Records{Prices: prices[random.IntN(4):]}
		for n := range 3 {
			subscription := billing.Subscription{
				ID:              fmt.Sprint(n),
				Customer:        "a",
				Status:          []string{"active", "trialing", "unpaid", "paused", "canceled"}[random.IntN(5)],
				StartedAt:       pickTimestamp(),
				TrialEnd:        pickTimestamp(),
				CycleAnchor:     pickTimestamp(),
				PeriodStart:     pickTimestamp(),
				DiscountPercent: money.NewFromInt(50 * random.Int64N(3)),
				ItemHistory: []billing.ItemSnapshot{
					{PeriodStart: pickTimestamp(), Items: []billing.Item{{PriceID: pickPriceID(), Quantity: 2}}},
				},
			}
			for range random.IntN(3) {
				subscription.Items = append(subscription.Items, billing.Item{
					PriceID:  pickPriceID(),
					Quantity: []int64{0, 1, 7, 1e14}[random.IntN(4)],
				})
			}
			records.Subscriptions = append(records.Subscriptions, subscription)
		}
		for range random.IntN(8) {
			line := billing.InvoiceLine{
				Type:        billing.LineTypeFee,
				From:        pickTimestamp(),
				Until:       pickTimestamp(),
				PriceID:     pickPriceID(),
				Quantity:    random.Int64N(3),
				IsProration: random.IntN(2) == 0,
				Amount:      money.NewFromInt(random.Int64N(3) - 1),
			}
			records.Invoices = append(records.Invoices, billing.Invoice{
				Customer:     "a",
				Subscription: fmt.Sprint(random.IntN(4)),
				Status:       billing.StatusPaid,
				Lines:        []billing.InvoiceLine{line},
			})
		}
		actual := DerivePlans(&records, time.UTC, nil, nil)
		if err := (pricing.PlansFile{Plans: actual.Plans}).Validate(); err != nil {
			t.Fatal(err)
		}
		var until calendar.Day
		for _, subscription := range actual.Subscriptions {
			if subscription.Start < until || subscription.Until <= subscription.Start || subscription.Seats < 1 ||
				actual.NotesByPlan[pricing.NormalizeName(subscription.Plan)] == nil {
				t.Fatalf("unsound rows: %q", formatDerivedPlans(actual))
			}
			until = subscription.Until
			checkedCount++
		}
	}
	if checkedCount < 2000 {
		t.Errorf("only %d rows were checked", checkedCount)
	}
}

// BenchmarkDerivePlans uses 50,000 subscriptions with 11 invoices each.
func BenchmarkDerivePlans(b *testing.B) {
	records := billing.Records{Prices: newTestPrices()}
	var invoiceTemplates []billing.Invoice
	for month := 1; month < 12; month++ {
		invoiceTemplates = append(
			invoiceTemplates,
			newPaidInvoice("a", fmt.Sprintf("fee %02d-10 %02d-10 seat 3 90", month, month+1)),
		)
	}
	for n := range 50_000 {
		subscription := setPeriodStart(newSubscription(fmt.Sprint("sub_", n), "01-10", "seat*3", "calls"), "11-10")
		subscription.Customer = fmt.Sprint("cus_", n)
		records.Subscriptions = append(records.Subscriptions, subscription)
		records.Customers = append(records.Customers, billing.Customer{
			ID:      subscription.Customer,
			Name:    subscription.ID,
			Email:   subscription.Customer + "@example.com",
			Aliases: []string{fmt.Sprint(n)},
		})
		for _, invoice := range invoiceTemplates {
			invoice.Subscription = subscription.ID
			records.Invoices = append(records.Invoices, invoice)
		}
	}
	b.ReportAllocs()
	for b.Loop() {
		DerivePlans(&records, time.UTC, nil, nil)
	}
}
