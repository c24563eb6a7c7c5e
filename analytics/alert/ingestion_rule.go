package alert

import (
	"fmt"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// ingestActivity records when evaluations observed new requests. Request timestamps do not give the ingestion time.
type ingestActivity struct {
	RequestCount int64 `json:"requests"`
	// StartedAt and LastArrivalAt bound the latest period of continuous ingestion.
	StartedAt     time.Time `json:"since,omitzero"`
	LastArrivalAt time.Time `json:"last,omitzero"`
}

func (a *ingestActivity) recordArrivals(evaluator *evaluator) {
	const maxArrivalGap = 5 * 24 * time.Hour // A weekly import does not count as continuous ingestion.
	total := (&analytics.Scope{Snapshot: evaluator.Snapshot, Filter: analytics.UnrestrictedFilter}).ComputeTotals()
	if total.GetRequestCount() > a.RequestCount && !evaluator.isHistoricalDay(evaluator.lastUsageDay) {
		if evaluator.now.Sub(a.LastArrivalAt) > maxArrivalGap {
			a.StartedAt = evaluator.now
		}
		a.LastArrivalAt = evaluator.now
	}
	a.RequestCount = total.GetRequestCount()
}

// evaluateIngestionQuiet detects that ingestion has stopped. It requires prior continuous ingestion for min(threshold,
// 48 h), so that a single import is not treated as a stream.
func (e *evaluator) evaluateIngestionQuiet(rule *Rule) ([]finding, error) {
	activity := e.state.IngestActivity
	idleThreshold := time.Duration(rule.Threshold.ToFloat64() * float64(time.Hour))
	if activity.LastArrivalAt.Sub(activity.StartedAt) < min(idleThreshold, 48*time.Hour) {
		return nil, nil
	}
	activeWeekdays := e.getActiveWeekdays(calendar.GetDay(activity.LastArrivalAt.In(e.Config.Zone)))
	idleDuration := e.now.Sub(activity.LastArrivalAt)
	activeIdleDuration := time.Duration(0)
	const step = 15 * time.Minute
	for timestamp := activity.LastArrivalAt; activeIdleDuration < idleThreshold && !timestamp.Add(step).After(e.now); timestamp = timestamp.Add(step) {
		if activeWeekdays[timestamp.In(e.Config.Zone).Weekday()] {
			activeIdleDuration += step
		}
	}
	if activeIdleDuration < idleThreshold {
		return nil, nil
	}
	return []finding{
		{
			shouldOpen: true,
			Subject:    "All sources",
			Value:      money.NewFromInt(int64(idleDuration.Hours())),
			Unit:       string(unitHours),
			Link:       "/settings/health",
			Detail: fmt.Sprintf(
				"No new request for %d h, since %s.",
				int(idleDuration.Hours()),
				activity.LastArrivalAt.In(e.Config.Zone).Format("2 January 15:04 MST"),
			),
		},
	}, nil
}

// getActiveWeekdays returns the weekdays that had usage in both of the two weeks before referenceDay. Before the first
// day of data, Monday to Friday are assumed active.
func (e *evaluator) getActiveWeekdays(referenceDay calendar.Day) (activeWeekdays [7]bool) {
	activeWeekdays = [7]bool{true, true, true, true, true, true, true}
	for day := referenceDay - 14; day < referenceDay; day++ {
		weekday := day.ToTime().Weekday()
		hasUsage := day < e.FirstDay && weekday != time.Saturday && weekday != time.Sunday
		for _, planUsage := range e.UsageByPlan {
			hasUsage = hasUsage || len(planUsage.Daily.SelectRange(day, day+1)) > 0
		}
		activeWeekdays[weekday] = activeWeekdays[weekday] && hasUsage
	}
	return activeWeekdays
}
