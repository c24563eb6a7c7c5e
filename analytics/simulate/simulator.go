package simulate

import (
	"context"
	"errors"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/levers"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usererror"
)

// Simulator runs scenarios over a ledger. It is safe for concurrent use.
type Simulator struct {
	ledger *ledger.Ledger

	replayCache requestReplayCache
}

// NewSimulator returns a Simulator for a ledger.
func NewSimulator(ledger *ledger.Ledger) *Simulator { return &Simulator{ledger: ledger} }

// RunScenario replays the filter's period under scenario.
func (s *Simulator) RunScenario(
	ctx context.Context,
	filter analytics.Filter,
	scenario *Scenario,
) (result *Result, err error) {
	err = s.readSnapshot(ctx, scenario, func(snapshot *ledger.Snapshot) error {
		result, err = s.runOnSnapshot(ctx, snapshot, filter, scenario)
		return err
	})
	return result, err
}

// readSnapshot calls callback with a snapshot that has the counts that scenario meters, and catches overflow.
func (s *Simulator) readSnapshot(ctx context.Context, scenario *Scenario, callback func(*ledger.Snapshot) error) error {
	needsCounts := slices.ContainsFunc(scenario.Plans, func(plan pricing.Plan) bool {
		return plan.NeedsConversationTaskCounts()
	})
	return s.ledger.ReadSnapshotWithCounts(ctx, needsCounts, func(snapshot *ledger.Snapshot) error {
		return CatchOverflow(snapshot.Config.Currency, func() error { return callback(snapshot) })
	})
}

// CatchOverflow runs compute, and converts an overflow to a user error. Validation bounds each scenario value, but
// cannot bound its product with actual usage.
func CatchOverflow(currency money.Currency, compute func() error) error {
	err := money.CatchOverflow(compute)
	if !errors.Is(err, money.ErrRange) {
		return err
	}
	return usererror.Newf(
		"under these terms a customer pays or costs more than %s in a cycle; check each price, its `per` and the percentages",
		currency.FormatRounded(pricing.MaxCharge),
	)
}

func (s *Simulator) runOnSnapshot(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	scenario *Scenario,
) (*Result, error) {
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	replay, err := newScenarioReplay(scope, scenario)
	if err != nil {
		return nil, err
	}
	if len(scenario.Levers) > 0 {
		replay.leverStack, err = levers.PrepareStack(ctx, scope, scenario.Levers)
		if err != nil {
			return nil, err
		}
	}
	if replay.needsRequests() {
		replay.guardedByVariant, err = s.replayCache.replayRequests(ctx, replay)
		if err != nil {
			return nil, err
		}
	}
	result, err := replay.buildResult()
	if err == nil && replay.leverStack != nil {
		err = replay.addLeverOutcome(&result.Summary)
	}
	return result, err
}
