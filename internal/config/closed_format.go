package config

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"

	"github.com/klauspost/compress/zstd"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usage"
)

// ClosedMonthData is the stored format of a closed month. gob matches fields by name, so renaming a field here or in
// pricing.Plan would decode stored values as zero. testdata/closed_fields.txt lists the fields.
type ClosedMonthData struct {
	Spans    []ClosedInterval
	Accounts []ClosedAccount
}

type ClosedAccount struct {
	Key    string
	Slices []ClosedEntry
}

// ClosedInterval stores the plan and subscription of closed entries, since either may be deleted later.
type ClosedInterval struct {
	Plan                  pricing.Plan
	Defined, RevenueKnown bool
	Stay                  ClosedSubscription
}

type ClosedSubscription struct {
	Subscribed, Trial bool
	Seats             int64
	CustomFee         money.Amount
}

// ClosedEntry is the stored form of an Entry. It omits the billing cycle and the cache cost breakdown.
type ClosedEntry struct {
	Span                                     int32
	From, Until                              calendar.Day
	Conversations, Tasks                     int32
	Revenue, Cost, COGS, PaymentFees, Shared money.Amount
	Core                                     [usage.CoreFieldCount]int64
	Unpriced                                 int64
	Invoiced                                 *ClosedInvoices
	Fees                                     money.Amount
}

// ClosedInvoices is the stored breakdown of an entry's revenue by invoices.
type ClosedInvoices struct {
	Modelled, Billed, Credited, WrittenOff, Accrued money.Amount
	FeeCovered, UsageCovered, Unconverted           bool
	Foreign                                         []ClosedForeignRevenue
}

// ClosedForeignRevenue is stored revenue in its invoice currency (Amount) and in the reporting currency (Converted).
type ClosedForeignRevenue struct {
	Currency          money.Currency
	Amount, Converted money.Amount
}

func (i *ClosedInterval) decodeInterval(month calendar.Month) pricing.SubscriptionInterval {
	plan := i.Plan.PrepareForBilling()
	if !i.RevenueKnown {
		plan = pricing.NewPlanSet(pricing.PlansFile{}, []pricing.Subscription{{Plan: plan.Name}}).Plans[0][0]
	} else if !i.Defined {
		plan = pricing.NewPlaceholderPlan(plan.Name)
	}
	interval := pricing.SubscriptionInterval{
		From:      month.GetFirstDay(),
		Until:     (month + 1).GetFirstDay(),
		Plan:      pricing.PlanVersions{plan},
		AnchorDay: 1,
		IsTrial:   i.Stay.Trial,
	}
	if i.Stay.Subscribed {
		interval.Subscription = &pricing.Subscription{Plan: plan.Name, Seats: i.Stay.Seats}
		if fee := i.Stay.CustomFee; !fee.IsZero() {
			interval.Subscription.CustomFee = &fee
		}
	}
	return interval
}

func (d *ClosedMonthData) EncodeData() ([]byte, error) {
	var encoded bytes.Buffer
	encoder, err := zstd.NewWriter(&encoded)
	if err == nil {
		err = errors.Join(gob.NewEncoder(encoder).Encode(d), encoder.Close())
	}
	return encoded.Bytes(), err
}

func (c *ClosedMonth) decodeData() (data ClosedMonthData, err error) {
	decompressed, err := zstd.DecodeTo(nil, c.EncodedEntries)
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(decompressed)).Decode(&data)
	}
	if err != nil {
		return data, fmt.Errorf("the figures stored when %s was closed are damaged; restore a backup: %w", c.Month, err)
	}
	return data, nil
}

// DecodeEntries decodes EncodedEntries for use in a Snapshot.
func (c *ClosedMonth) DecodeEntries() error {
	data, err := c.decodeData()
	c.Intervals = nil
	c.EntriesByAccount = make(map[string][]ClosedEntry, len(data.Accounts))
	for i := range data.Spans {
		c.Intervals = append(c.Intervals, data.Spans[i].decodeInterval(c.Month))
	}
	for _, account := range data.Accounts {
		c.EntriesByAccount[account.Key] = account.Slices
	}
	return err
}

// RenameAccounts returns a copy with account keys replaced according to newKeyByOldKey. The new keys must be unused.
// Call DecodeEntries on the result before use.
func (c *ClosedMonth) RenameAccounts(newKeyByOldKey map[string]string) (*ClosedMonth, error) {
	data, err := c.decodeData()
	if err != nil {
		return nil, err
	}
	for i, account := range data.Accounts {
		if key := newKeyByOldKey[account.Key]; key != "" {
			data.Accounts[i].Key = key
		}
	}
	renamedMonth := *c
	renamedMonth.Intervals = nil
	renamedMonth.EntriesByAccount = nil
	renamedMonth.EncodedEntries, err = data.EncodeData()
	return &renamedMonth, err
}
