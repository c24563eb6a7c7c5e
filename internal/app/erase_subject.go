package app

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usage"
)

// erasureSubject holds all identifiers of the customer being erased.
type erasureSubject struct {
	identifiers []string
	// pseudonymByID maps the customer's id and each alias to a distinct pseudonym. An alias can have its own
	// subscriptions, and merging them would change the revenue.
	pseudonymByID map[string]string
	// billingPseudonymByID maps the same ids to the customer's pseudonym, because an alias's invoices and
	// internal-customer status belong to the customer.
	billingPseudonymByID map[string]string
}

func newPseudonym() string { return "erased-" + strings.ToLower(rand.Text()[:10]) }

func newErasureSubject(customer string, links []usage.CustomerLink, billing *billing.Records) *erasureSubject {
	subject := &erasureSubject{
		identifiers:          []string{customer},
		pseudonymByID:        map[string]string{customer: newPseudonym()},
		billingPseudonymByID: map[string]string{},
	}
	for _, customerLink := range links {
		if customerLink.Customer != customer {
			continue
		}
		subject.identifiers = append(subject.identifiers, customerLink.Value, customerLink.Name)
		if customerLink.Field == usage.CustomerID && customerLink.Value != "" &&
			subject.pseudonymByID[customerLink.Value] == "" {
			subject.pseudonymByID[customerLink.Value] = newPseudonym()
		}
	}
	for id := range subject.pseudonymByID {
		subject.billingPseudonymByID[id] = subject.pseudonymByID[customer]
	}
	subject.identifiers = append(subject.identifiers, billing.ListIdentifiers(subject.billingPseudonymByID)...)
	slices.Sort(subject.identifiers)
	subject.identifiers = slices.DeleteFunc(
		slices.Compact(subject.identifiers),
		func(id string) bool { return id == "" },
	)
	return subject
}

// isMentionedIn reports whether text contains one of the identifiers as a whole word, ignoring case.
func (s *erasureSubject) isMentionedIn(text string) bool {
	isWordRune := func(r rune, _ int) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
	text = strings.ToLower(text)
	for _, id := range s.identifiers {
		id = strings.ToLower(id)
		for offset := range text {
			suffix, hasPrefix := strings.CutPrefix(text[offset:], id)
			if hasPrefix && !isWordRune(utf8.DecodeLastRuneInString(text[:offset])) &&
				!isWordRune(utf8.DecodeRuneInString(suffix)) {
				return true
			}
		}
	}
	return false
}

func (s *erasureSubject) pseudonymizeSubscriptions(rows []pricing.Subscription) []pricing.Subscription {
	rows = slices.Clone(rows)
	for i := range rows {
		if pseudonym := s.pseudonymByID[rows[i].Customer]; pseudonym != "" {
			rows[i].Customer = pseudonym
		}
	}
	slices.SortStableFunc(rows, func(a, b pricing.Subscription) int { return strings.Compare(a.Customer, b.Customer) })
	return rows
}

// eraseLinks removes the customer's links, because its requests will contain the pseudonym directly. It pseudonymizes
// links to its aliases.
func (s *erasureSubject) eraseLinks(customer string, links []usage.CustomerLink) (retainedLinks []usage.CustomerLink) {
	for _, customerLink := range links {
		if customerLink.Customer == customer {
			continue
		}
		if pseudonym := s.pseudonymByID[customerLink.Customer]; pseudonym != "" {
			customerLink.Customer = pseudonym
			customerLink.Name = ""
		}
		retainedLinks = append(retainedLinks, customerLink)
	}
	return retainedLinks
}

func (s *erasureSubject) findRemainingNames(snapshot *ledger.Snapshot) (remainingNames []string) {
	addIfMentioned := func(kind, name string) {
		if s.isMentionedIn(name) {
			remainingNames = append(remainingNames, fmt.Sprintf("the %s %q", kind, name))
		}
	}
	for _, name := range snapshot.Config.PlanSet.ListNames() {
		addIfMentioned("plan", name)
	}
	for _, cost := range snapshot.Config.Costs.MonthlyCosts {
		addIfMentioned("monthly cost", cost.Name)
	}
	for _, dimensions := range snapshot.Dimensions {
		addIfMentioned("model", dimensions.Model)
		addIfMentioned("feature", dimensions.Feature)
		addIfMentioned("source", dimensions.Source)
	}
	slices.Sort(remainingNames)
	return slices.Compact(remainingNames)
}

// buildReimportWarnings returns a warning for each input that would restore the customer's ids. No digest of those ids
// is stored, since they could be guessed from it, so a reimport cannot be detected.
func (s *erasureSubject) buildReimportWarnings(snapshot *ledger.Snapshot, erasure *store.Erasure) (warnings []string) {
	addWarningIf := func(isAffected bool, warning string) {
		if isAffected {
			warnings = append(warnings, warning)
		}
	}
	isSubjectID := func(id string) bool { return s.billingPseudonymByID[id] != "" }
	addWarningIf(
		erasure.Record.Replaced > 0,
		"Requests that are not stored yet would bring it back: stop sending its ids, and take them out of logs that you have yet to import.",
	)
	for _, table := range slices.Sorted(slices.Values(erasure.Tables)) {
		addWarningIf(
			true,
			"Syncing "+table+" would bring it back, unless the period has one of its stored sums unchanged: replace its ids in that table.",
		)
	}
	addWarningIf(slices.ContainsFunc(snapshot.Config.UserSubscriptions, func(row pricing.Subscription) bool {
		return isSubjectID(row.Customer)
	}),
		"Importing your subscriptions file again would bring it back and count its fees twice: delete its rows there.")
	addWarningIf(slices.ContainsFunc(snapshot.Config.UserLinks, func(customerLink usage.CustomerLink) bool {
		return isSubjectID(customerLink.Customer)
	}),
		"Importing your customers file again would bring it back: delete its rows there.")
	addWarningIf(
		snapshot.Config.Costs.InternalTraffic != nil &&
			slices.ContainsFunc(snapshot.Config.Costs.InternalTraffic.Customers, isSubjectID),
		"Importing your costs file again would bring it back: under internal, write "+erasure.Pseudonym+" in its place.",
	)
	addWarningIf(
		slices.ContainsFunc(s.identifiers, func(id string) bool {
			return isSubjectID(id) && !billing.CanRetainIDHash(id) && snapshot.Config.Billing.HasCustomer(id)
		}),
		"A file of invoices, payments or customers would bring it back, unless it also has one of its stored records: in your billing system, write "+erasure.Pseudonym+" in place of its id.",
	)
	return warnings
}
