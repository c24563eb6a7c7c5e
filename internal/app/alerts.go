package app

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"tokenmargin/analytics/alert"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/store"
	"tokenmargin/internal/webhook"
)

// Alerts stores alert rules and destinations, evaluates the rules and delivers their messages.
type Alerts struct {
	store   *store.Store
	ledger  *ledger.Ledger
	auditor *Auditor
	now     func() time.Time
	// editMutex is that of the configRepository.
	editMutex *sync.Mutex
}

const (
	kindAlerts = "alerts"
	// instanceIDFile holds a random id of the data directory. Backups exclude it, so that a restored copy can be
	// detected.
	instanceIDFile = "alerts.home"
)

// GetAlertState returns the stored rules, incidents and destinations. Only admins may see the destinations.
func (a *Alerts) GetAlertState(ctx context.Context) (*alert.State, error) {
	state := &alert.State{}
	if _, err := a.store.GetValue(ctx, kindAlerts, "", state); err != nil {
		return nil, err
	}
	instanceID, err := a.readInstanceID()
	state.AddBuiltInRules()
	state.PauseRestoredDestinations(instanceID)
	return state, err
}

func (a *Alerts) readInstanceID() (string, error) {
	instanceID, err := os.ReadFile(filepath.Join(a.store.GetRoot(), instanceIDFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return string(instanceID), err
}

// ensureInstanceID returns the directory's instance id, creating it if necessary. The caller must hold editMutex.
func (a *Alerts) ensureInstanceID() (string, error) {
	instanceID, err := a.readInstanceID()
	if instanceID != "" || err != nil {
		return instanceID, err
	}
	file, err := os.OpenFile(filepath.Join(a.store.GetRoot(), instanceIDFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return "", err
	}
	instanceID = rand.Text()
	_, err = file.WriteString(instanceID)
	return instanceID, errors.Join(err, file.Sync(), file.Close())
}

// updateAlertState calls update and stores the state and the returned audit events in one transaction. The lock
// prevents an erased name from being written back.
func (a *Alerts) updateAlertState(ctx context.Context, update func(*alert.State) ([]store.AuditEvent, error)) error {
	a.editMutex.Lock()
	defer a.editMutex.Unlock()
	state, err := a.GetAlertState(ctx)
	if err != nil {
		return err
	}
	var originalJSON, updatedJSON bytes.Buffer
	if err := encodeStorable(&originalJSON, state); err != nil {
		return err
	}
	events, err := update(state)
	if err != nil {
		return err
	}
	if err := encodeStorable(&updatedJSON, state); err != nil {
		return describeOverflow(err, errAlertOverflow)
	}
	if bytes.Equal(originalJSON.Bytes(), updatedJSON.Bytes()) && len(events) == 0 {
		return nil
	}
	return a.store.PutValue(kindAlerts, "", state, events...)
}

func (a *Alerts) updateAlertStateWithSnapshot(
	ctx context.Context,
	update func(*alert.State, *ledger.Snapshot) ([]store.AuditEvent, error),
) error {
	// Load the ledger before taking the lock, so that a slow load does not block edits.
	if err := a.ledger.ReadSnapshot(ctx, func(*ledger.Snapshot) error { return nil }); err != nil {
		return err
	}
	return a.updateAlertState(ctx, func(state *alert.State) (events []store.AuditEvent, err error) {
		err = a.ledger.ReadSnapshot(ctx, func(snapshot *ledger.Snapshot) error {
			events, err = update(state, snapshot)
			return err
		})
		return events, err
	})
}

func (a *Alerts) newAlertEvents(actor, format string, args ...any) []store.AuditEvent {
	return []store.AuditEvent{a.auditor.NewEvent(actor, AlertEvent, format, args...)}
}

// CheckAlerts opens and resolves incidents, and queues their messages.
func (a *Alerts) CheckAlerts(ctx context.Context) error {
	return a.updateAlertStateWithSnapshot(
		ctx,
		func(state *alert.State, snapshot *ledger.Snapshot) ([]store.AuditEvent, error) {
			state.EvaluateRules(snapshot, a.now())
			return nil, nil
		},
	)
}

// EditAlertRule stores the rule change that applyEdit makes, and the resulting incidents. verb is the first word of
// the audit event, such as "Added".
func (a *Alerts) EditAlertRule(
	ctx context.Context,
	actor, verb string,
	applyEdit func(*alert.State, *ledger.Snapshot) (alert.Rule, error),
) (rule alert.Rule, err error) {
	err = a.updateAlertStateWithSnapshot(
		ctx,
		func(state *alert.State, snapshot *ledger.Snapshot) ([]store.AuditEvent, error) {
			rule, err = applyEdit(state, snapshot)
			if err != nil {
				return nil, err
			}
			state.EvaluateRules(snapshot, a.now())
			return a.newAlertEvents(actor, "%s %s", verb, describeRule(rule)), nil
		},
	)
	return rule, err
}

func describeRule(rule alert.Rule) string {
	if rule.Customer != "" { // The audit log must not contain customer ids.
		rule.Customer = "(one)"
	}
	if rule.IsDisabled {
		return fmt.Sprintf("the alert rule %s, which is off: %s", rule.ID, rule.DescribeCondition())
	}
	return fmt.Sprintf("the alert rule %s: %s", rule.ID, rule.DescribeCondition())
}

// AddDemoAlertRule adds a 60% plan margin rule for the generated demo company.
func (a *Alerts) AddDemoAlertRule(ctx context.Context) error {
	return a.updateAlertStateWithSnapshot(
		ctx,
		func(state *alert.State, snapshot *ledger.Snapshot) ([]store.AuditEvent, error) {
			_, err := state.AddRule(snapshot, alert.PlanMargin, "60%", alert.Target{})
			state.EvaluateRules(snapshot, a.now())
			return nil, err
		},
	)
}

// AddDestination checks the rules first, so that the new destination receives no alerts for existing conditions.
func (a *Alerts) AddDestination(
	ctx context.Context,
	actor, name string,
	format webhook.Format,
	address string,
) (destination alert.Destination, err error) {
	err = a.updateAlertStateWithSnapshot(
		ctx,
		func(state *alert.State, snapshot *ledger.Snapshot) ([]store.AuditEvent, error) {
			state.EvaluateRules(snapshot, a.now())
			instanceID, err := a.ensureInstanceID()
			if err != nil {
				return nil, err
			}
			destination, err = state.AddDestination(name, format, address, instanceID)
			return a.newAlertEvents(actor, "Added the %s destination %s", destination.Format, destination.Name), err
		},
	)
	return destination, err
}

// ResumeDestination resumes delivery of future alerts from this directory to a paused destination.
func (a *Alerts) ResumeDestination(ctx context.Context, actor, name string) error {
	return a.updateAlertStateWithSnapshot(
		ctx,
		func(state *alert.State, snapshot *ledger.Snapshot) ([]store.AuditEvent, error) {
			state.EvaluateRules(snapshot, a.now())
			instanceID, err := a.ensureInstanceID()
			if err != nil {
				return nil, err
			}
			err = state.ResumeDestination(name, instanceID)
			return a.newAlertEvents(actor, "Resumed the destination %s", name), err
		},
	)
}

// RemoveDestination deletes a destination and its queued messages.
func (a *Alerts) RemoveDestination(ctx context.Context, actor, name string) error {
	return a.updateAlertState(ctx, func(state *alert.State) ([]store.AuditEvent, error) {
		return a.newAlertEvents(actor, "Removed the destination %s", name), state.RemoveDestination(name)
	})
}
