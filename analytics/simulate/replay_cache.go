package simulate

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"slices"
	"sync"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
)

// requestReplayCache holds the latest per-request replay, so that changing a fee in a scenario with guards does not
// rescan the requests.
//
// The replay is computed from its decoded key and not from the caller's scenario, so it cannot depend on a value that
// the key lacks.
type requestReplayCache struct {
	mu                sync.Mutex
	key               requestReplayKey
	accountsByVariant []map[*ledger.Account]*guardedAccount
}

type requestReplayKey struct {
	snapshotVersion uint64
	filter          analytics.Filter
	scenarioJSON    string
}

func newRequestReplayKey(replay *scenarioReplay) (requestReplayKey, error) {
	scenarioJSON, err := json.Marshal(removeCustomerPrices(*replay.scenario), json.Deterministic(true))
	if err != nil {
		return requestReplayKey{}, fmt.Errorf("encode scenario: %w", err)
	}
	scope := replay.scope
	filter := analytics.Filter{From: scope.From, Until: scope.Until}
	if replay.leverStack != nil { // Levers are fitted to the filtered usage.
		filter = scope.Filter
		filter.GroupBy = ""
		filter.Paging = report.Paging{}
	}
	return requestReplayKey{snapshotVersion: scope.Version, filter: filter, scenarioJSON: string(scenarioJSON)}, nil
}

// removeCustomerPrices returns scenario without the values that affect only bills. Any other value, including a field
// added later, stays in the key.
func removeCustomerPrices(scenario Scenario) Scenario {
	scenario.Name = ""
	scenario.Assumptions = Assumptions{}
	scenario.Plans = slices.Clone(scenario.Plans)
	for i := range scenario.Plans {
		scenario.Plans[i] = scenario.Plans[i].RemoveFees()
		scenario.Plans[i].Usage = nil
	}
	return scenario
}

// replayRequests returns, for each variant of replay, the accounts whose requests were replayed individually.
func (c *requestReplayCache) replayRequests(
	ctx context.Context,
	replay *scenarioReplay,
) ([]map[*ledger.Account]*guardedAccount, error) {
	key, err := newRequestReplayKey(replay)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.accountsByVariant != nil && c.key == key {
		return c.accountsByVariant, nil
	}
	c.accountsByVariant = nil // Release the memory before the scan.
	var scenario Scenario
	if err := json.Unmarshal([]byte(key.scenarioJSON), &scenario); err != nil {
		return nil, fmt.Errorf("decode scenario: %w", err)
	}
	scope, err := analytics.NewScope(replay.scope.Snapshot, key.filter)
	if err != nil {
		return nil, err
	}
	keyReplay := prepareReplay(scope, &scenario)
	keyReplay.resolvePlanChanges()
	keyReplay.leverStack = replay.leverStack // It depends only on the levers, filter and snapshot in the key.
	accountsByVariant, err := keyReplay.replayRequests(ctx)
	if err != nil {
		return nil, err
	}
	c.key = key
	c.accountsByVariant = accountsByVariant
	return accountsByVariant, nil
}
