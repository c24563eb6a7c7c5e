package store

import (
	"errors"
	"testing"

	"tokenmargin/internal/money"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// multiplyingEvaluator prices a record at its billed cost times its output tokens.
type multiplyingEvaluator struct{}

func (multiplyingEvaluator) GetCost(record *usage.Record) (money.Amount, bool) {
	return record.GetDecimal(usage.BilledCost).MulInt(record.GetInt(usage.OutputTokens)), true
}

func (multiplyingEvaluator) GetCustomer(*usage.Record) string { return "" }

// withHugeCost sets a billed cost of 9e19 dollars. Two of them exceed the range of money.Amount, which is about 1.7e20.
func withHugeCost(record *usage.Record) {
	record.SetDecimal(usage.BilledCost, money.NewFromInt(9e18).MulInt(10))
}

func TestCostOverflowInRollupIsReturned(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{})
	records := []usage.Record{
		newRecord(formatLongID(1), 1, withHugeCost, withText(usage.CustomerID, "a")),
		newRecord(formatLongID(2), 1, withHugeCost, withText(usage.CustomerID, "b")),
	}
	must(commitLiveRecords(store, records...))(t)
	if err := new(totalsSubscriber).readChanges(store, true); !errors.Is(err, money.ErrRange) {
		t.Errorf("reading the WAL returned %v; expected ErrRange", err)
	}
	if err := store.FlushWAL(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := new(totalsSubscriber).readChanges(store, true); !errors.Is(err, money.ErrRange) {
		t.Errorf("reading the segment returned %v; expected ErrRange", err)
	}
}

func TestCostOverflowDoesNotFailGroupCommit(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{CostEvaluator: multiplyingEvaluator{}})
	must(commitLiveRecords(store, newRecord(formatLongID(1), 2, withHugeCost)))(t)
	must(commitLiveRecords(store, newRecord(formatLongID(1), 3, withHugeCost)))(t)
	new(totalsSubscriber).assertTotals(t, store, 1, 3)
}

func TestRowsWhoseTotalCostOverflowsCanBeDeleted(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{CostEvaluator: multiplyingEvaluator{}})
	must(commitLiveRecords(store, newRecord(formatLongID(1), 1, withHugeCost)))(t)
	must(commitLiveRecords(store, newRecord(formatLongID(2), 1, withHugeCost)))(t)
	options := DeleteOptions{Window: snapshot.TimeWindow{Until: baseTime.UnixMicro() + 1}}
	result := must(store.DeleteRows(t.Context(), &Import{}, options))(t)
	if result.RequestCount != 2 || result.UnpricedRequestCount != 1 {
		t.Errorf("the result is %+v; expected 2 requests, of which 1 is unpriced", result)
	}
	new(totalsSubscriber).assertTotals(t, store, 0, 0)
}
