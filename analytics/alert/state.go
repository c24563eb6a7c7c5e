package alert

import (
	"cmp"
	"net/url"
	"slices"
	"time"

	"tokenmargin/internal/money"
)

// State is stored as one value, so that an incident and its messages are committed atomically.
type State struct {
	Rules          []Rule `json:"rules"`
	AddedRuleCount int    `json:"rules_added"`
	// OpenIncidents is sorted by kind, then by descending severity. ResolvedIncidents is sorted newest first.
	OpenIncidents     []Incident     `json:"open"`
	ResolvedIncidents []Incident     `json:"resolved"`
	Destinations      []Destination  `json:"destinations"`
	IngestActivity    ingestActivity `json:"pulse"`
}

// Incident is one continuous period in which a subject meets a rule's condition.
type Incident struct {
	ID     string `json:"id"`
	RuleID string `json:"rule"`
	Kind   Kind   `json:"kind"`
	Observation
	// IsHistorical marks a condition that was no longer current when detected. No message is sent for it.
	IsHistorical bool      `json:"past,omitempty"`
	OpenedAt     time.Time `json:"opened"`
	ResolvedAt   time.Time `json:"resolved,omitzero"`
}

// Observation is the result of the latest evaluation for one subject. Detail never contains user-supplied text.
type Observation struct {
	// Key identifies the subject within its rule.
	Key      string `json:"key"`
	Subject  string `json:"subject"`
	Customer string `json:"customer,omitempty"`
	// Value is measured in Unit: a currency code, "share", "times", "hours" or "requests".
	Value  money.Amount `json:"figure"`
	Unit   string       `json:"unit"`
	Detail string       `json:"detail"`
	Link   string       `json:"link"`
	// BaselineHitRate is the cache hit rate before the drop, used to resolve the incident.
	BaselineHitRate float64 `json:"baseline,omitempty"`
}

// AddBuiltInRules adds any built-in rules that are missing from a new or stored state.
func (s *State) AddBuiltInRules() {
	for _, definition := range kindDefinitions {
		if _, err := s.findRule(string(definition.kind)); err != nil && definition.defaultThreshold != "" {
			s.Rules = append(s.Rules, definition.newBuiltInRule())
		}
	}
}

// EraseCustomer replaces a customer's IDs and names with pseudonym. Its incidents stay open, so no message is sent
// again.
func (s *State) EraseCustomer(isCustomer func(id string) bool, pseudonym string) {
	for i := range s.Rules {
		rule := &s.Rules[i]
		if rule.Customer != "" && isCustomer(rule.Customer) {
			rule.Customer = pseudonym
			rule.EvaluationError = ""
		}
	}
	incidentLists := [][]Incident{s.OpenIncidents, s.ResolvedIncidents}
	for _, destination := range s.Destinations {
		for _, message := range destination.Outbox {
			incidentLists = append(incidentLists, message.Incidents)
		}
	}
	for _, incidents := range incidentLists {
		for i := range incidents {
			if incident := &incidents[i]; incident.Customer != "" && isCustomer(incident.Customer) {
				incident.replaceCustomer(pseudonym)
			}
		}
	}
}

func (i *Incident) replaceCustomer(customer string) {
	if i.Kind == CustomerLoss {
		i.Key = customer
	}
	link, _ := url.Parse(i.Link)
	link = cmp.Or(link, &url.URL{})
	query := link.Query()
	query.Set("customer", customer)
	link.RawQuery = query.Encode()
	i.Customer = customer
	i.Subject = customer
	i.Link = link.String()
}

// CountActiveSubjects returns the number of subjects that currently meet a condition, including those without an
// incident.
func (s *State) CountActiveSubjects() int {
	subjectCount := len(s.OpenIncidents)
	for _, rule := range s.Rules {
		subjectCount += rule.UnlistedCount
	}
	return subjectCount
}

func (s *State) listOpenIncidents(ruleID string) []Incident {
	return slices.DeleteFunc(slices.Clone(s.OpenIncidents), func(incident Incident) bool {
		return incident.RuleID != ruleID
	})
}
