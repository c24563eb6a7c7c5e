package analytics

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/usererror"
)

// TagPrefix precedes a tag name in Filter.GroupBy.
const TagPrefix = "tag:"

// tagAccumulator is a store.Consumer that sums the scope's usage by tag value.
type tagAccumulator struct {
	*Scope
	symbols         query.SymbolTable
	dimensionsByKey map[query.DimensionKey]*ledger.UsageDimensions
	accountByPayer  map[payerKey]*ledger.Account
	// needsAccounts is true if a filter or a currency conversion depends on each bucket's account.
	needsAccounts bool
	// bucketsByKey merges payers where it can, so that each bucket is priced once.
	bucketsByKey map[tagBucketKey]*query.Bucket
}

type payerKey struct{ customer, user, team, apiKey, feature, source query.Symbol }

type tagBucketKey struct {
	tag          query.Symbol
	day          calendar.Day
	dimensionKey query.DimensionKey
	// account is nil unless the bucket's logged costs need conversion.
	account *ledger.Account
}

// GetSymbols implements store.Consumer.
func (t *tagAccumulator) GetSymbols() *query.SymbolTable { return &t.symbols }

// AddBucket implements store.Consumer.
func (t *tagAccumulator) AddBucket(bucket *query.Bucket) {
	if bucket.Day < t.From || bucket.Day >= t.Until {
		return
	}
	key := tagBucketKey{tag: bucket.Tag, day: bucket.Day, dimensionKey: bucket.Dimensions}
	if t.needsAccounts {
		account := t.findAccount(bucket)
		if account == nil || !t.coversAccountOnDay(account, bucket.Day) {
			return
		}
		if t.Config.NeedsCostConversion(bucket) {
			key.account = account
		}
	}
	existingBucket := t.bucketsByKey[key]
	if existingBucket == nil {
		t.bucketsByKey[key] = new(*bucket)
		return
	}
	existingBucket.Counts.AddCounts(&bucket.Counts)
	existingBucket.BilledCost = existingBucket.BilledCost.Add(bucket.BilledCost)
	existingBucket.EstimatedCost = existingBucket.EstimatedCost.Add(bucket.EstimatedCost)
}

func (t *tagAccumulator) getDimensions(key query.DimensionKey) *ledger.UsageDimensions {
	if t.dimensionsByKey[key] == nil {
		t.dimensionsByKey[key] = ledger.NewUsageDimensions(&t.symbols, key)
	}
	return t.dimensionsByKey[key]
}

// findAccount returns nil for a payer first seen after the snapshot was built.
func (t *tagAccumulator) findAccount(bucket *query.Bucket) *ledger.Account {
	key := payerKey{
		customer: bucket.Customer,
		user:     bucket.User,
		team:     bucket.Team,
		apiKey:   bucket.APIKey,
		feature:  bucket.Dimensions.Feature,
		source:   bucket.Dimensions.Source,
	}
	account, exists := t.accountByPayer[key]
	if !exists {
		account = t.FindPayerAccount(ledger.GetBucketPayer(&t.symbols, bucket))
		dimensions := t.getDimensions(bucket.Dimensions)
		if t.Config.Costs.InternalTraffic.MatchesRequest(dimensions.Feature, dimensions.Source) {
			account = t.FindAccount(pricing.InternalPlan)
		}
		t.accountByPayer[key] = account
	}
	return account
}

func (t *tagAccumulator) coversAccountOnDay(account *ledger.Account, day calendar.Day) bool {
	if t.Customer != "" && account != t.Accounts[0] {
		return false
	}
	interval := &account.Intervals[pricing.FindIntervalIndex(account.Intervals, day)]
	return t.CoversPlan(interval.Plan.GetName())
}

// groupTotalsByTag queries the stored requests, because the ledger does not store tags.
func (s *Scope) groupTotalsByTag(ctx context.Context, tagName string) (map[string]*ledger.Totals, error) {
	if tagName == "" || !utf8.ValidString(tagName) || strings.ContainsRune(tagName, 0) {
		return nil, usererror.Newf("by is %q; put a tag's name after the colon, such as tag:env", TagPrefix+tagName)
	}
	accumulator := &tagAccumulator{
		Scope:           s,
		needsAccounts:   s.hasPlanOrCustomerFilter() || s.Config.Currency != money.USD,
		dimensionsByKey: map[query.DimensionKey]*ledger.UsageDimensions{},
		accountByPayer:  map[payerKey]*ledger.Account{},
		bucketsByKey:    map[tagBucketKey]*query.Bucket{},
	}
	err := s.Store.Reader.RollUpByTag(ctx, query.TagQuery{
		RollupBoundaries: s.Config.GetRollupBoundaries(),
		Name:             tagName,
		From:             s.From,
		Until:            s.Until,
		IncludesPayers:   accumulator.needsAccounts,
	}, accumulator)
	if err != nil {
		return nil, err
	}
	totalsByTagValue := map[string]*ledger.Totals{}
	// The order of the tags decides which one gets a conversion's rounding remainder.
	sortedKeys := slices.SortedFunc(maps.Keys(accumulator.bucketsByKey), func(a, b tagBucketKey) int {
		return cmp.Compare(accumulator.symbols.GetText(a.tag), accumulator.symbols.GetText(b.tag))
	})
	var converter ledger.CostConverter
	for _, key := range sortedKeys {
		bucket := converter.ConvertBucket(s.Config, key.account, accumulator.bucketsByKey[key])
		tagValue := cmp.Or(accumulator.symbols.GetText(key.tag), NoneKey)
		dimensions := accumulator.getDimensions(bucket.Dimensions)
		if totalsByTagValue[tagValue] == nil {
			totalsByTagValue[tagValue] = &ledger.Totals{}
		}
		totalsByTagValue[tagValue].AddDailyUsage(
			new(ledger.NewDailyUsage(bucket.Day, 0, &bucket.Counts, bucket.BilledCost, bucket.EstimatedCost)),
			dimensions,
			s.Config.Catalog.GetRate(dimensions.BuildRateQuery(bucket.Day)),
		)
	}
	return totalsByTagValue, nil
}

// buildUnusedTagNotices returns a notice if no request has tagName, so that a misspelt name is noticed.
func (s *Scope) buildUnusedTagNotices(ctx context.Context, tagName string) ([]report.Notice, error) {
	tagNames, err := s.Store.Reader.ListTagNames(ctx)
	if err != nil || slices.Contains(tagNames, tagName) {
		return nil, err
	}
	text := "No request has any tags."
	if len(tagNames) > 0 {
		listedNames := strings.Join(tagNames[:min(len(tagNames), 20)], ", ")
		text = "No request has the tag " + tagName + ". Those in use include " + listedNames + "."
	}
	return []report.Notice{{Code: "unused_tag", Text: text}}, nil
}
