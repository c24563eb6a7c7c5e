package app

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/config"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/store"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// Eraser erases customers from the usage, the config and every other stored value.
type Eraser struct {
	store     *store.Store
	ledger    *ledger.Ledger
	configs   *configRepository
	alerts    *Alerts
	scenarios *Scenarios
	now       func() time.Time
}

// ErasureKind is the Kind of an erasure's record in the import history.
const ErasureKind = "erasure"

// ErasureResult describes a completed erasure.
type ErasureResult struct {
	// Pseudonym is the customer id to which the usage and revenue were reassigned.
	Pseudonym   string `json:"pseudonym"`
	RecordCount int64  `json:"records"`
	// RemainingNames lists shared names that appear to contain an identifier. They are retained because reports depend
	// on them.
	RemainingNames []string `json:"remaining,omitempty"`
	// ReimportWarnings has one message for each input that would restore the customer's identifiers, with how to
	// prevent it.
	ReimportWarnings []string `json:"sources,omitempty"`
}

// EraseCustomer removes a customer's identifiers from every file without changing any total.
func (e *Eraser) EraseCustomer(ctx context.Context, actor, customer string) (result ErasureResult, err error) {
	e.configs.editMutex.Lock()
	defer e.configs.editMutex.Unlock()
	// No reader may see the rewritten usage with the old subscriptions.
	err = e.ledger.ReadSnapshotExclusively(ctx, func(snapshot *ledger.Snapshot) error {
		account := snapshot.FindAccount(customer)
		subject := newErasureSubject(customer, snapshot.Config.Links, &snapshot.Config.Billing)
		if err := e.checkErasable(ctx, snapshot, customer, subject); err != nil {
			return err
		}
		erasure := &store.Erasure{
			Identifiers: subject.identifiers,
			Pseudonym:   subject.pseudonymByID[customer],
			// Internal customers share one account, so the customer id must be checked too.
			IsOwner: func(payer query.Payer) bool {
				if account == nil { // All of the customer's rows have been deleted or replaced.
					return snapshot.Config.GetCustomerOfPayer(payer) == customer
				}
				return snapshot.FindPayerAccount(payer) == account &&
					(payer.CustomerID == "" || subject.billingPseudonymByID[payer.CustomerID] != "")
			},
			// Rewrite every document, even if unchanged, because an earlier version may contain the customer's id.
			Documents: map[string]any{
				subscriptionsDocument: subject.pseudonymizeSubscriptions(snapshot.Config.UserSubscriptions),
				customersDocument:     subject.eraseLinks(customer, snapshot.Config.UserLinks),
				billingDocument:       snapshot.Config.Billing.EraseCustomers(subject.billingPseudonymByID),
				costsDocument:         snapshot.Config.Costs.RenameCustomers(subject.billingPseudonymByID),
			},
			Values: map[[2]string]any{},
			Record: store.Import{
				Name:       "A customer became " + subject.pseudonymByID[customer],
				Kind:       ErasureKind,
				ImportedAt: e.now().UTC(),
				Actor:      actor,
			},
		}
		if err := errors.Join(
			e.eraseScenarios(ctx, subject, erasure),
			e.eraseMappings(ctx, subject, erasure),
			e.eraseFromClosedMonths(ctx, subject, erasure),
			e.eraseAlerts(ctx, snapshot, subject, erasure),
		); err != nil {
			return err
		}
		err := e.store.EraseCustomer(ctx, erasure)
		result = ErasureResult{
			Pseudonym:        erasure.Pseudonym,
			RecordCount:      erasure.Record.Replaced,
			RemainingNames:   subject.findRemainingNames(snapshot),
			ReimportWarnings: subject.buildReimportWarnings(snapshot, erasure),
		}
		return errors.Join(err, e.configs.reloadConfig(ctx)) // The erasure can fail after its commit, so always reload.
	})
	return result, err
}

// checkErasable returns an error if customer is unknown. It accepts a customer that appears only in deleted or
// replaced rows, because those remain on disk.
func (e *Eraser) checkErasable(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	customer string,
	subject *erasureSubject,
) error {
	if isErasable(snapshot, customer) {
		return nil
	}
	if snapshot.FindAccount(customer) == nil &&
		snapshot.Config.GetCustomerOfPayer(query.Payer{CustomerID: customer}) == customer {
		isStored, err := e.store.HasDeadRows(ctx, subject.identifiers, func(payer query.Payer) bool {
			return snapshot.Config.GetCustomerOfPayer(payer) == customer
		})
		if isStored || err != nil {
			return err
		}
	}
	return usererror.Newf("there is no customer %q; the customers report lists their ids", customer)
}

// isErasable reports whether customer exists, including internal customers and those that appear only in billing data.
func isErasable(snapshot *ledger.Snapshot, customer string) bool {
	if account := snapshot.FindAccount(customer); account != nil {
		return account.IsCustomer() || account.GetKey() == pricing.InternalPlan && customer != pricing.InternalPlan
	}
	return snapshot.Config.Billing.HasCustomer(customer) &&
		!slices.ContainsFunc(snapshot.Config.Links, func(customerLink usage.CustomerLink) bool {
			return customerLink.Field == usage.CustomerID && customerLink.Value == customer &&
				customerLink.Customer != customer
		})
}

func (e *Eraser) eraseScenarios(ctx context.Context, subject *erasureSubject, erasure *store.Erasure) error {
	scenarios, err := e.scenarios.ListScenarios(ctx)
	for index, savedScenario := range scenarios {
		scenario := &savedScenario.Scenario
		isChanged := false
		for _, move := range scenario.Moves {
			for i, id := range move.CustomerIDs {
				if pseudonym := subject.pseudonymByID[id]; pseudonym != "" {
					move.CustomerIDs[i] = pseudonym
					isChanged = true
				}
			}
		}
		if subject.isMentionedIn(scenario.Name) {
			erasure.Values[[2]string{kindScenario, pricing.NormalizeName(scenario.Name)}] = nil
			scenario.Name = fmt.Sprintf("Scenario %d about %s", index+1, erasure.Pseudonym)
			isChanged = true
		}
		if isChanged {
			erasure.Values[[2]string{kindScenario, pricing.NormalizeName(scenario.Name)}] = savedScenario
		}
	}
	return err
}

// eraseMappings deletes the saved mappings that mention the customer. Pseudonymizing them would attribute the next
// file's requests to the pseudonym.
func (e *Eraser) eraseMappings(ctx context.Context, subject *erasureSubject, erasure *store.Erasure) error {
	mappings, err := e.store.ListValues[savedMapping](ctx, kindMapping)
	for _, mapping := range mappings {
		if slices.ContainsFunc(slices.Concat(mapping.Options["set"], mapping.Options["map"]), subject.isMentionedIn) {
			erasure.Values[[2]string{kindMapping, mapping.Key}] = nil
		}
	}
	return err
}

// eraseFromClosedMonths replaces the customer's ids in closed months with pseudonyms.
func (e *Eraser) eraseFromClosedMonths(ctx context.Context, subject *erasureSubject, erasure *store.Erasure) error {
	currentConfig := e.ledger.GetConfig()
	pseudonymByID := maps.Clone(subject.pseudonymByID)
	for _, id := range subject.identifiers {
		// A user counts as a customer until it is linked to one, and a month may have been closed before the link.
		if pseudonymByID[id] != "" ||
			!slices.ContainsFunc(
				currentConfig.ClosedMonths,
				func(closedMonth *config.ClosedMonth) bool { return closedMonth.HasAccount(id) },
			) ||
			!erasure.IsOwner(query.Payer{UserID: id}) {
			continue
		}
		isOtherCustomer := slices.ContainsFunc(
			currentConfig.Subscriptions,
			func(subscription pricing.Subscription) bool { return subscription.Customer == id },
		)
		err := e.store.Reader.Scan(ctx, query.RequestFilter{PayerIDs: []string{id}}, func(record *usage.Record) error {
			isOtherCustomer = isOtherCustomer || record.GetText(usage.CustomerID) == id
			return nil
		})
		if err != nil {
			return err
		} else if !isOtherCustomer {
			pseudonymByID[id] = newPseudonym()
		}
	}
	for _, closedMonth := range currentConfig.ClosedMonths {
		if slices.ContainsFunc(slices.Collect(maps.Keys(pseudonymByID)), closedMonth.HasAccount) {
			renamedMonth, err := closedMonth.RenameAccounts(pseudonymByID)
			if err != nil {
				return err
			}
			erasure.Values[[2]string{kindClosed, closedMonth.Month.String()}] = renamedMonth
		}
	}
	return nil
}

func (e *Eraser) eraseAlerts(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	subject *erasureSubject,
	erasure *store.Erasure,
) error {
	state, err := e.alerts.GetAlertState(ctx)
	if err != nil {
		return err
	}
	state.EraseCustomer(func(id string) bool {
		// A user or API key id counts as a separate customer until it is linked to one.
		return subject.billingPseudonymByID[id] != "" ||
			snapshot.FindAccount(id) == nil && slices.Contains(subject.identifiers, id)
	}, erasure.Pseudonym)
	erasure.Values[[2]string{kindAlerts, ""}] = state
	return nil
}
