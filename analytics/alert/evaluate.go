package alert

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

const (
	maxOpenIncidents     = 500 // Per rule.
	maxResolvedIncidents = 200
	// maxImportLagDays is the maximum age in days of usage that is treated as current, to allow for delayed imports.
	maxImportLagDays = 2
)

// finding is a subject that meets a rule's opening condition or has not yet met its resolving condition.
type finding struct {
	Observation
	// shouldOpen is false between the opening and resolving thresholds (hysteresis): an open incident stays open, but
	// no new incident opens.
	shouldOpen, isHistorical bool
	// severity orders the findings of one rule, highest first.
	severity float64
}

// evaluator holds the state of one evaluation of all rules against a ledger snapshot.
type evaluator struct {
	*ledger.Snapshot
	state *State
	now   time.Time
	// lastUsageDay is the latest day with usage that is not after today.
	today, lastUsageDay calendar.Day
}

// EvaluateRules opens and resolves incidents, and enqueues a message about new incidents for each destination.
func (s *State) EvaluateRules(snapshot *ledger.Snapshot, now time.Time) {
	evaluator := &evaluator{
		Snapshot: snapshot,
		state:    s,
		now:      now.UTC().Truncate(time.Second),
		today:    calendar.GetDay(now.In(snapshot.Config.Zone)),
	}
	evaluator.lastUsageDay = evaluator.findLastUsageDay()
	s.IngestActivity.recordArrivals(evaluator)
	var openIncidents []Incident
	for i := range s.Rules {
		openIncidents = append(openIncidents, evaluator.evaluateRule(&s.Rules[i])...)
	}
	slices.SortStableFunc(openIncidents, func(a, b Incident) int {
		return a.Kind.getSortIndex() - b.Kind.getSortIndex()
	})
	for _, incident := range s.OpenIncidents {
		if _, err := s.findRule(incident.RuleID); err != nil {
			evaluator.resolveIncident(incident)
		}
	}
	s.OpenIncidents = openIncidents
	s.ResolvedIncidents = s.ResolvedIncidents[:min(len(s.ResolvedIncidents), maxResolvedIncidents)]
}

// findLastUsageDay returns the latest day with usage, ignoring requests with timestamps after today (clock skew).
func (e *evaluator) findLastUsageDay() calendar.Day {
	lastUsageDay := e.FirstDay - 1
	for _, planUsage := range e.UsageByPlan {
		if usageRows := planUsage.Daily.SelectRange(e.FirstDay, max(e.FirstDay, e.today+1)); len(usageRows) > 0 {
			lastUsageDay = max(lastUsageDay, usageRows[len(usageRows)-1].Day)
		}
	}
	return lastUsageDay
}

// evaluateRule evaluates rule and returns its open incidents.
func (e *evaluator) evaluateRule(rule *Rule) (openIncidents []Incident) {
	previousIncidents := e.state.listOpenIncidents(rule.ID)
	var findings []finding
	rule.EvaluationError = ""
	rule.UnlistedCount = 0
	if !rule.IsDisabled && e.lastUsageDay >= e.FirstDay {
		var err error
		findings, err = rule.Kind.getDefinition().evaluate(e, rule)
		if err != nil {
			rule.EvaluationError = err.Error()
			return previousIncidents
		}
	}
	incidentByKey := map[string]*Incident{}
	for i := range previousIncidents {
		incidentByKey[previousIncidents[i].Key] = &previousIncidents[i]
	}
	findings = slices.DeleteFunc(findings, func(finding finding) bool {
		return !finding.shouldOpen && incidentByKey[finding.Key] == nil
	})
	slices.SortFunc(findings, func(a, b finding) int {
		return cmp.Or(cmp.Compare(b.severity, a.severity), cmp.Compare(a.Key, b.Key))
	})
	selectedKeys := selectTopFindings(findings, incidentByKey)

	var newIncidents []Incident
	unlistedCount := 0
	for _, finding := range findings {
		incident := incidentByKey[finding.Key]
		delete(incidentByKey, finding.Key)
		if !selectedKeys[finding.Key] {
			if finding.shouldOpen {
				rule.UnlistedCount++
			}
			continue
		}
		if incident == nil {
			incident = &Incident{
				ID:           newID("inc"),
				RuleID:       rule.ID,
				Kind:         rule.Kind,
				IsHistorical: true,
				OpenedAt:     e.now,
			}
		}
		incident.Observation = finding.Observation
		if incident.IsHistorical && finding.shouldOpen && !finding.isHistorical {
			incident.IsHistorical = false
			newIncidents = append(newIncidents, *incident)
		}
		openIncidents = append(openIncidents, *incident)
	}
	for _, incident := range previousIncidents {
		if incidentByKey[incident.Key] != nil {
			e.resolveIncident(incident)
		}
	}
	// Only on the first evaluation: afterwards, new unlisted subjects cannot be distinguished from those already counted.
	if len(previousIncidents) == 0 {
		unlistedCount = rule.UnlistedCount
	}
	e.state.enqueueIncidents(newIncidents, unlistedCount, e.now)
	return openIncidents
}

// selectTopFindings returns the keys of the at most maxOpenIncidents findings with the highest severity. The severity
// of a finding with an open incident is doubled, to prevent flapping.
func selectTopFindings(findings []finding, incidentByKey map[string]*Incident) map[string]bool {
	getRank := func(finding finding) float64 {
		if incidentByKey[finding.Key] != nil {
			return max(finding.severity, 2*finding.severity)
		}
		return finding.severity
	}
	if len(findings) > maxOpenIncidents {
		findings = slices.SortedStableFunc(slices.Values(findings), func(a, b finding) int { return cmp.Compare(getRank(b), getRank(a)) })[:maxOpenIncidents]
	}
	selectedKeys := map[string]bool{}
	for _, finding := range findings {
		selectedKeys[finding.Key] = true
	}
	return selectedKeys
}

func (e *evaluator) resolveIncident(incident Incident) {
	incident.ResolvedAt = e.now
	e.state.ResolvedIncidents = slices.Insert(e.state.ResolvedIncidents, 0, incident)
}

func newID(prefix string) string { return prefix + "_" + strings.ToLower(rand.Text()) }

func (e *evaluator) isHistoricalDay(day calendar.Day) bool { return day < e.today-maxImportLagDays }

// newTrailingScope returns an unfiltered scope over the dayCount days that end on lastUsageDay.
func (e *evaluator) newTrailingScope(dayCount calendar.Day) *analytics.Scope {
	return &analytics.Scope{
		Snapshot:   e.Snapshot,
		Accounts:   e.Accounts,
		From:       max(0, e.lastUsageDay+1-dayCount),
		Until:      e.lastUsageDay + 1,
		IsRestated: true,
	}
}

// getMonthFilter returns the filter for the month of lastUsageDay.
func (e *evaluator) getMonthFilter() analytics.Filter {
	return analytics.Filter{IsRestated: true}.WithMonths(e.lastUsageDay.GetMonth(), e.lastUsageDay.GetMonth())
}

// convertThreshold converts threshold to the reporting currency, which may have changed since the rule was created.
func (e *evaluator) convertThreshold(threshold money.Amount, sourceCurrency money.Currency) (money.Amount, error) {
	convertedAmount, ok := e.Config.ExchangeTable.ConvertAmount(threshold, sourceCurrency, e.lastUsageDay)
	if !ok {
		return threshold, usererror.Newf(
			"its amount is in %s, which has no exchange rate to %s; import one, or set the amount again",
			sourceCurrency,
			e.Config.Currency,
		)
	}
	return convertedAmount, nil
}

func formatDay(day calendar.Day) string { return day.ToTime().Format("2 January") }

func formatMonth(day calendar.Day) string { return day.ToTime().Format("January 2006") }
