package app

import (
	"context"
	"strings"
	"time"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

// Scenarios saves scenarios and adopts them into the config.
type Scenarios struct {
	store     *store.Store
	ledger    *ledger.Ledger
	simulator *simulate.Simulator
	configs   *configRepository
	now       func() time.Time
}

const kindScenario = "scenario"

// SavedScenario is a stored scenario, keyed by its name.
type SavedScenario struct {
	Scenario simulate.Scenario `json:"scenario"`
	SavedAt  time.Time         `json:"at"`
	SavedBy  string            `json:"by,omitempty"`
}

// SaveScenario stores a scenario, replacing any with the same name.
func (s *Scenarios) SaveScenario(scenario *simulate.Scenario, actor string) error {
	if strings.TrimSpace(scenario.Name) == "" || len(scenario.Name) > 200 {
		return usererror.Newf("give the scenario a name of up to 200 characters to save it")
	}
	if err := scenario.Validate(); err != nil {
		return err
	}
	s.configs.editMutex.Lock() // Lock because an erasure also rewrites scenarios.
	defer s.configs.editMutex.Unlock()
	return s.store.PutValue(kindScenario, pricing.NormalizeName(scenario.Name), SavedScenario{
		Scenario: *scenario,
		SavedAt:  s.now().UTC(),
		SavedBy:  actor,
	})
}

// ListScenarios returns the saved scenarios sorted by name.
func (s *Scenarios) ListScenarios(ctx context.Context) ([]SavedScenario, error) {
	return s.store.ListValues[SavedScenario](ctx, kindScenario)
}

// GetScenario returns the scenario saved as name.
func (s *Scenarios) GetScenario(ctx context.Context, name string) (*simulate.Scenario, error) {
	var savedScenario SavedScenario
	exists, err := s.store.GetValue(ctx, kindScenario, pricing.NormalizeName(name), &savedScenario)
	if err == nil && !exists {
		err = usererror.Newf("no scenario is saved as %q", name)
	}
	return &savedScenario.Scenario, err
}

// DeleteScenario deletes the scenario saved as name.
func (s *Scenarios) DeleteScenario(name string) error {
	s.configs.editMutex.Lock()
	defer s.configs.editMutex.Unlock()
	return s.store.PutValue(kindScenario, pricing.NormalizeName(name), nil)
}
