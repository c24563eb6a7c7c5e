package ledger

import (
	"context"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/config"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/usage"
)

// Request is a single request with its account and its rate.
type Request struct {
	*query.Request
	Account *Account
	// Dimensions belongs to the scan and is shared by all requests of one Kind.
	Dimensions *UsageDimensions
	// Rate is nil if the request is unpriced.
	Rate *catalog.Rate

	config *config.Config
}

// ToBucket returns the request's timestamp, quantities and logged costs, in the reporting currency.
func (r *Request) ToBucket() query.Bucket {
	bucket := query.Bucket{
		Day:         r.Day,
		Dimensions:  r.Kind.RateBand,
		Counts:      r.GetCounts(),
		Micros:      r.Micros,
		IsAggregate: r.IsAggregate,
	}
	bucket.BilledCost, bucket.EstimatedCost = r.GetReportedCosts()
	return *r.config.ConvertBucketCosts(&bucket)
}

// ToDailyUsage returns the request as a DailyUsage row.
func (r *Request) ToDailyUsage() DailyUsage {
	bucket := r.ToBucket()
	return NewDailyUsage(r.Day, 0, &bucket.Counts, bucket.BilledCost, bucket.EstimatedCost)
}

// AddToTotals adds the request to totals, with the same pricing as the ledger.
func (r *Request) AddToTotals(totals *Totals) {
	totals.AddDailyUsage(new(r.ToDailyUsage()), r.Dimensions, r.Rate)
}

// GetCostSource returns what determines the request's cost.
func (r *Request) GetCostSource() CostSource { return r.Dimensions.GetCostSource(r.Rate) }

// GetCost returns the request's contribution to the ledger's cost.
func (r *Request) GetCost() money.Amount {
	if r.GetCostSource() == CostFromRate {
		return r.Rate.ComputeCost(new(r.GetCounts())).GetTotal()
	}
	var totals Totals
	r.AddToTotals(&totals)
	return totals.Cost.Priced
}

// IsUnpriced reports whether the request has no rate, billed cost or estimated cost.
func (r *Request) IsUnpriced() bool {
	return r.GetCostSource() == CostUnknown
}

// GetPlanName returns the name of the account's plan on the request's day.
func (r *Request) GetPlanName() string {
	intervals := r.Account.Intervals
	for r.Day >= intervals[0].Until {
		intervals = intervals[1:]
	}
	return intervals[0].Plan.GetName()
}

// ScanRequests calls visit for each request of the days [from, until) in timestamp order. The request is valid only
// during the call. Fields that rollups omit are set only if listed in fields. Two requests have the same Conversation
// or Task hash if they have the same ID and resolve to the same customer.
func (s *Snapshot) ScanRequests(
	ctx context.Context,
	from, until calendar.Day,
	fields usage.FieldSet,
	visit func(*Request),
) error {
	type kindState struct {
		dimensions *UsageDimensions
		day        calendar.Day
		rate       *catalog.Rate
		isInternal bool
	}
	var kindStates []kindState
	var customerPayers, internalPayers []saltedPayer
	request := Request{config: s.Config}
	from = max(from, s.FirstDay)
	until = min(until, s.LastDay+1)
	if from >= until {
		return nil
	}
	return s.Store.Reader.ScanRequests(
		ctx,
		s.Config.GetRollupBoundaries(),
		s.Config.GetTimeWindow(from, until),
		fields,
		func(storedRequest *query.Request) {
			kindStates = growToIndex(kindStates, storedRequest.Kind.Index)
			state := &kindStates[storedRequest.Kind.Index]
			if state.dimensions == nil || state.day != storedRequest.Day {
				state.dimensions = s.resolveDimensions(storedRequest, state.dimensions)
				state.day = storedRequest.Day
				state.rate = state.dimensions.GetRate(state.day)
				state.isInternal = s.Config.Costs.InternalTraffic.MatchesRequest(
					state.dimensions.Feature,
					state.dimensions.Source,
				)
			}
			payers := &customerPayers
			if state.isInternal {
				payers = &internalPayers
			}
			*payers = growToIndex(*payers, storedRequest.Payer.Index)
			payer := &(*payers)[storedRequest.Payer.Index]
			if payer.account == nil {
				account := s.Accounts[internalIndex]
				if !state.isInternal {
					account = s.FindPayerAccount(*storedRequest.Payer.Payer)
				}
				if account == nil { // The payer was first seen after the snapshot was built.
					return
				}
				*payer = account.newSaltedPayer(*storedRequest.Payer.Payer)
			}
			storedRequest.ConversationHash = payer.salt.applyToHash(storedRequest.ConversationHash)
			storedRequest.TaskHash = payer.salt.applyToHash(storedRequest.TaskHash)
			request.Request = storedRequest
			request.Account = payer.account
			request.Dimensions = state.dimensions
			request.Rate = state.rate
			visit(&request)
		},
	)
}

func growToIndex[T any](list []T, index int) []T {
	if index < len(list) {
		return list
	}
	return append(list, make([]T, index+1-len(list))...)
}

// resolveDimensions returns the request's dimensions with the rate for its day resolved. It reuses the dimensions
// argument if possible.
func (s *Snapshot) resolveDimensions(request *query.Request, dimensions *UsageDimensions) *UsageDimensions {
	requestKind := request.Kind
	hasExchangeRate := s.Config.CanConvertCosts(request.Day)
	hasBilledCost := requestKind.RateBand.HasBilledCost && hasExchangeRate
	hasEstimatedCost := requestKind.RateBand.HasEstimatedCost && hasExchangeRate
	if dimensions == nil || dimensions.HasBilledCost != hasBilledCost ||
		dimensions.HasEstimatedCost != hasEstimatedCost {
		dimensions = &UsageDimensions{
			Provider:         requestKind.Provider,
			Model:            requestKind.Model,
			Tier:             requestKind.Tier,
			Region:           requestKind.Region,
			Feature:          requestKind.Feature,
			Source:           requestKind.Source,
			HasBilledCost:    hasBilledCost,
			HasEstimatedCost: hasEstimatedCost,
			key:              requestKind.RateBand,
		}
	}
	dimensions.resolveRate(s.Config.Catalog, request.Day)
	return dimensions
}
