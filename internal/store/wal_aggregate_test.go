package store

import (
	"math/rand/v2"
	"testing"
	"time"

	"tokenmargin/internal/money"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// bucketBalance holds the net totals per bucket key, omitting those that are 0.
type bucketBalance struct {
	symbols  query.SymbolTable
	netByKey map[query.Bucket]query.Bucket
}

func (b *bucketBalance) GetSymbols() *query.SymbolTable { return &b.symbols }

func (b *bucketBalance) AddBucket(bucket *query.Bucket) {
	key := query.Bucket{
		Day:        bucket.Day,
		Customer:   bucket.Customer,
		User:       bucket.User,
		Team:       bucket.Team,
		APIKey:     bucket.APIKey,
		Dimensions: bucket.Dimensions,
	}
	total := b.netByKey[key]
	total.Counts.AddCounts(&bucket.Counts)
	total.BilledCost = total.BilledCost.Add(bucket.BilledCost)
	total.EstimatedCost = total.EstimatedCost.Add(bucket.EstimatedCost)
	b.netByKey[key] = total
	if total == (query.Bucket{}) {
		delete(b.netByKey, key)
	}
}

func TestWALAggregationMatchesSQLRollup(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	store := openTestStore(t, t.TempDir(), Options{})
	var records []usage.Record
	var encodedRecords [][]byte
	const additionalFields = 1<<usage.SumPromptTokens | 1<<usage.BilledCost | 1<<usage.EstimatedCost
	for i := range 5000 {
		// Timestamps and sizes are on and adjacent to the boundaries; the days include both daylight saving
		// transitions.
		timestamp := time.Date(2026, 3, 1, 0, 30*random.IntN(48*300), 0, 0, time.UTC).
			Add(time.Duration(random.IntN(3)-1) * time.Microsecond)
		record := newRecord(
			formatLongID(i),
			1,
			withTimestamp(timestamp),
			withInt(usage.UncachedInputTokens, 99+random.Int64N(3)),
			withText(usage.Model, []string{"x", "A.M-1", "axm"}[random.IntN(3)]),
		)
		for field := range ((usage.DimensionFields | usage.FallbackIDFields | usage.QuantityFields | additionalFields) &^ (1<<usage.Model | 1<<usage.UncachedInputTokens | 1<<usage.Requests)).IterateFields() {
			switch {
			case random.IntN(4) > 0:
			case field.GetKind() == usage.KindText:
				record.SetText(field, []string{"a", "b"}[random.IntN(2)])
			case field.GetKind() == usage.KindDecimal:
				record.SetDecimal(field, money.NewFromInt(random.Int64N(3)))
			default:
				record.SetInt(field, 100*random.Int64N(3))
			}
		}
		records = append(records, record)
		encodedRecords = append(encodedRecords, record.AppendEncoded(nil))
	}
	must(importRecords(store, resolve.KeepBoth, records...))(t)
	for _, zone := range []string{"", "Asia/Kolkata", "America/Los_Angeles", "Pacific/Chatham"} {
		boundaries := snapshot.RollupBoundaries{
			PromptSizes:     []int64{100, 200},
			Minutes:         []int{0, 30, 240},
			TimedModelNames: []string{"a.m"},
			TimeZone:        zone,
		}
		balance := &bucketBalance{netByKey: map[query.Bucket]query.Bucket{}}
		err := store.ReadChanges(
			t.Context(),
			ReadChangesOptions{Boundaries: boundaries, IsFullRead: true, OnReset: func() {}},
			balance,
		)
		if err != nil ||
			len(balance.netByKey) < 1000 {
			t.Fatal(len(balance.netByKey), err)
		}
		if err := query.AggregateWALRecords(encodedRecords, boundaries, balance, -1); err != nil ||
			len(balance.netByKey) > 0 {
			t.Errorf("in %q, %d buckets differ: %v", zone, len(balance.netByKey), err)
		}
	}
}
