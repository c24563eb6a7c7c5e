package analytics

import (
	"context"
	"fmt"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/usage"
)

// ContainsRequest reports whether request is in the scope.
func (s *Scope) ContainsRequest(request *ledger.Request) bool {
	return request.Day >= s.From && request.Day < s.Until && (s.Customer == "" || request.Account == s.Accounts[0]) &&
		(s.Plan == "" || request.GetPlanName() == s.Plan)
}

// ForEachRequest calls visit for each request in the scope, in timestamp order. An analysis that also needs requests
// outside the scope calls ScanRequests directly and filters with ContainsRequest.
func (s *Scope) ForEachRequest(ctx context.Context, requiredFields usage.FieldSet, visit func(*ledger.Request)) error {
	return s.ScanRequests(ctx, s.From, s.Until, requiredFields, func(request *ledger.Request) {
		if s.ContainsRequest(request) {
			visit(request)
		}
	})
}

// GetLoggedFields returns the fields present in the logs of the scope's period, without scanning requests.
func (s *Scope) GetLoggedFields(ctx context.Context) (usage.FieldSet, error) {
	fields, _, err := s.Store.Reader.GetWindowStats(
		ctx,
		s.Config.GetTimeWindow(max(s.From, s.FirstDay), min(s.Until, s.LastDay+1)),
	)
	return fields, err
}

// ComputeCached calls ledger.ComputeCached for the scope's period, extended back by lookbackDays. analysisName must
// encode every other input of compute.
func ComputeCached[T any](
	ctx context.Context,
	scope *Scope,
	analysisName string,
	lookbackDays calendar.Day,
	compute func() (T, error),
) (T, error) {
	return ledger.ComputeCached(
		ctx,
		scope.Snapshot,
		scope.BuildCacheKey(analysisName),
		scope.From-lookbackDays,
		scope.Until,
		compute,
	)
}

// BuildCacheKey returns the cache key for analysisName and the scope's plan, customer and first day.
func (s *Scope) BuildCacheKey(analysisName string) string {
	return fmt.Sprintf("%s %q %q %d", analysisName, s.Plan, s.Customer, max(s.From, s.FirstDay))
}

// ComputeIncremental calls ledger.ComputeIncremental for the scope. compute receives a sub-range of the scope and the
// result for the preceding days (or the zero value), which it must not modify.
func ComputeIncremental[T any](
	ctx context.Context,
	scope *Scope,
	analysisName string,
	compute func(subScope *Scope, previousResult T) (T, error),
) (T, error) {
	subScope := func(from, until calendar.Day) *Scope {
		rangeScope := *scope
		rangeScope.From = from
		rangeScope.Until = until
		return &rangeScope
	}
	var zeroValue T
	return ledger.ComputeIncremental(ctx, scope.Snapshot, scope.BuildCacheKey(analysisName), scope.From, scope.Until,
		func(until calendar.Day) (T, error) { return compute(subScope(scope.From, until), zeroValue) },
		func(previousResult T, from calendar.Day) (T, error) {
			return compute(subScope(from, scope.Until), previousResult)
		})
}
