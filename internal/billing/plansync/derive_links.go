package plansync

import (
	"cmp"
	"slices"
	"strings"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usage"
)

// customerLinker links a billing system's customers to the IDs in the logs.
type customerLinker struct {
	links []usage.CustomerLink
	// payerByID maps an ID to the customer that it is linked to.
	payerByID map[string]string
	// userCustomerIDs is the set of customer IDs in user-supplied files.
	userCustomerIDs map[string]bool
}

// linkCustomers returns the derived names and links, and a map from linked ID to customer. It never overrides an ID
// defined in user-supplied files.
func linkCustomers(
	records *billing.Records,
	userLinks []usage.CustomerLink,
	userSubscriptions []pricing.Subscription,
) ([]usage.CustomerLink, map[string]string) {
	linker := customerLinker{payerByID: map[string]string{}, userCustomerIDs: map[string]bool{}}
	hasName := map[string]bool{}
	for _, customerLink := range userLinks {
		linker.userCustomerIDs[customerLink.Customer] = true
		hasName[customerLink.Customer] = hasName[customerLink.Customer] || customerLink.Name != ""
		if customerLink.Field == usage.CustomerID && customerLink.Value != "" {
			linker.payerByID[customerLink.Value] = customerLink.Customer
		}
	}
	for i := range userSubscriptions {
		linker.userCustomerIDs[userSubscriptions[i].Customer] = true
	}
	linker.linkKnownCustomers(records.Customers)
	linker.linkAlternateIDs(records)
	for _, getName := range []func(*billing.Customer) string{
		func(customer *billing.Customer) string { return customer.Name },
		func(customer *billing.Customer) string { return customer.Email },
	} {
		for i := range records.Customers {
			customer := &records.Customers[i]
			// An email is a better display name than a Stripe ID, but not better than a user-defined ID.
			payer := linker.resolvePayer(customer.ID)
			if getName(customer) != "" && !hasName[payer] &&
				(customer.Name != "" || !linker.userCustomerIDs[payer]) {
				linker.links = append(linker.links, usage.CustomerLink{
					Field:    usage.CustomerID,
					Customer: payer,
					Name:     getName(customer),
				})
				hasName[payer] = true
			}
		}
	}
	return linker.links, linker.payerByID
}

func (l *customerLinker) resolvePayer(id string) string { return cmp.Or(l.payerByID[id], id) }

func (l *customerLinker) addLink(id, customer string) {
	l.links = append(l.links, usage.CustomerLink{Field: usage.CustomerID, Value: id, Customer: customer})
	l.payerByID[id] = customer
}

// listAlternateIDs returns the IDs that logs may use for the customer, most reliable first.
func listAlternateIDs(customer *billing.Customer) []string {
	if customer.Email == "" {
		return customer.Aliases
	}
	return slices.Compact(append(slices.Clip(customer.Aliases), customer.Email, strings.ToLower(customer.Email)))
}

// linkKnownCustomers links each billing customer to the user-defined customer that matches one of its alternate IDs,
// or else to an earlier record with identical aliases.
func (l *customerLinker) linkKnownCustomers(customers []billing.Customer) {
	customerByAliases := map[string]string{}
	for i := range customers {
		customer := &customers[i]
		ids := listAlternateIDs(customer)
		aliasKey := strings.Join(customer.Aliases, "\x00")
		if l.userCustomerIDs[customer.ID] || l.payerByID[customer.ID] != "" {
			continue
		}
		matchIndex := slices.IndexFunc(ids, func(id string) bool {
			return l.userCustomerIDs[l.resolvePayer(id)]
		})
		if matchIndex >= 0 {
			l.addLink(customer.ID, l.resolvePayer(ids[matchIndex]))
		} else if duplicateID := customerByAliases[aliasKey]; duplicateID != "" {
			l.addLink(customer.ID, duplicateID)
		} else if aliasKey != "" {
			customerByAliases[aliasKey] = customer.ID
		}
	}
}

// linkAlternateIDs links each alias and email to the customer that has it. If several do, an alias takes precedence
// over an email, then a subscriber over a non-subscriber. A tie creates no link.
func (l *customerLinker) linkAlternateIDs(records *billing.Records) {
	isSubscribed := make(map[string]bool, len(records.Subscriptions))
	for i := range records.Subscriptions {
		isSubscribed[l.resolvePayer(records.Subscriptions[i].Customer)] = true
	}
	type linkCandidate struct {
		payer    string
		priority int
	}
	const ownIDPriority = 4
	candidateByID := make(map[string]linkCandidate, 2*len(records.Customers))
	var orderedIDs []string
	for i := range records.Customers {
		candidateByID[records.Customers[i].ID] = linkCandidate{priority: ownIDPriority}
	}
	for i := range records.Customers {
		customer := &records.Customers[i]
		for idIndex, id := range listAlternateIDs(customer) {
			candidate := linkCandidate{payer: l.resolvePayer(customer.ID)}
			if idIndex < len(customer.Aliases) {
				candidate.priority += 2
			}
			if isSubscribed[candidate.payer] {
				candidate.priority++
			}
			switch bestCandidate, exists := candidateByID[id]; {
			case !exists:
				candidateByID[id] = candidate
				orderedIDs = append(orderedIDs, id)
			case candidate.priority > bestCandidate.priority:
				candidateByID[id] = candidate
			case candidate.priority == bestCandidate.priority && candidate.payer != bestCandidate.payer:
				candidateByID[id] = linkCandidate{priority: bestCandidate.priority}
			}
		}
	}
	for _, id := range orderedIDs {
		payer := candidateByID[id].payer
		if payer != "" && id != "" && !l.userCustomerIDs[id] && !isSubscribed[id] &&
			l.payerByID[id] == "" {
			l.addLink(id, payer)
		}
	}
}
