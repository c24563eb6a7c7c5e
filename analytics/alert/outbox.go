package alert

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/webhook"
)

const (
	maxIncidentsPerMessage = 20
	maxOutboxMessages      = 200 // Per destination.
	// batchInterval is the minimum interval between two messages of one rule.
	batchInterval = time.Hour
)

// retryDelays are the delays after each failed attempt, as recommended by Standard Webhooks. They total about three
// days.
var retryDelays = []time.Duration{
	5 * time.Second,
	5 * time.Minute,
	30 * time.Minute,
	2 * time.Hour,
	5 * time.Hour,
	10 * time.Hour,
	14 * time.Hour,
	20 * time.Hour,
	24 * time.Hour,
}

// Message is a batch of one rule's new incidents for one destination. Incidents can be appended until the first
// delivery attempt.
type Message struct {
	ID        string     `json:"id"`
	CreatedAt time.Time  `json:"created"`
	Incidents []Incident `json:"incidents"`
	// IncidentCount includes incidents omitted from Incidents.
	IncidentCount int       `json:"count"`
	AttemptCount  int       `json:"attempts"`
	DueAt         time.Time `json:"due"`
}

// enqueueIncidents enqueues newIncidents, which all belong to one rule, for each active destination. unlistedCount is
// added to the message's IncidentCount.
func (s *State) enqueueIncidents(newIncidents []Incident, unlistedCount int, now time.Time) {
	for i := range s.Destinations {
		if destination := &s.Destinations[i]; len(newIncidents) > 0 && destination.PauseReason == "" {
			message := destination.getOrCreateBatch(newIncidents[0].RuleID, now)
			message.Incidents = append(
				message.Incidents,
				newIncidents[:min(len(newIncidents), maxIncidentsPerMessage-len(message.Incidents))]...)
			message.IncidentCount += len(newIncidents) + unlistedCount
		}
	}
}

func (d *Destination) getOrCreateBatch(ruleID string, now time.Time) *Message {
	i := slices.IndexFunc(d.Outbox, func(message Message) bool {
		return message.AttemptCount == 0 && message.Incidents[0].RuleID == ruleID
	})
	if i >= 0 {
		return &d.Outbox[i]
	}
	if len(d.Outbox) >= maxOutboxMessages {
		d.Outbox = d.Outbox[1:]
		d.DroppedCount++
	}
	maps.DeleteFunc(d.NextSendTimeByRule, func(_ string, nextSendTime time.Time) bool {
		return nextSendTime.Before(now)
	})
	dueAt, isThrottled := d.NextSendTimeByRule[ruleID]
	if !isThrottled {
		dueAt = now
	}
	if d.NextSendTimeByRule == nil {
		d.NextSendTimeByRule = map[string]time.Time{}
	}
	d.NextSendTimeByRule[ruleID] = dueAt.Add(batchInterval)
	d.Outbox = append(d.Outbox, Message{ID: newID("msg"), CreatedAt: now, DueAt: dueAt})
	return &d.Outbox[len(d.Outbox)-1]
}

// BeginAttempt increments AttemptCount of the first due message and returns its payload, or nil if none is due. Once
// that state is persisted the message is immutable, so a retry after a crash sends identical content.
func (d *Destination) BeginAttempt(now time.Time, baseURL string) *webhook.Message {
	i := slices.IndexFunc(d.Outbox, func(message Message) bool { return !message.DueAt.After(now) })
	if i < 0 {
		return nil
	}
	message := &d.Outbox[i]
	retryDelay := retryDelays[min(message.AttemptCount, len(retryDelays)-1)]
	message.AttemptCount++
	message.DueAt = now.UTC().Add(retryDelay + rand.N(retryDelay/10))
	return message.buildPayload(baseURL)
}

// FinishAttempt records the result of the delivery attempt for the message with the given id.
func (d *Destination) FinishAttempt(id string, failure *webhook.Failure, now time.Time) {
	i := slices.IndexFunc(d.Outbox, func(message Message) bool { return message.ID == id })
	if i < 0 {
		return
	}
	if failure == nil || d.Outbox[i].AttemptCount > len(retryDelays) {
		d.Outbox = slices.Delete(d.Outbox, i, i+1)
		if failure != nil {
			d.DroppedCount++
		}
	}
	d.RecordAttempt(failure, now)
	if failure != nil { // Delay the other messages too, since they would probably also fail.
		earliestRetryAt := now.UTC().Add(min(max(failure.RetryAfter, retryDelays[0]), retryDelays[len(retryDelays)-1]))
		for i := range d.Outbox {
			if message := &d.Outbox[i]; message.DueAt.Before(earliestRetryAt) {
				message.DueAt = earliestRetryAt
			}
		}
	}
}

// GetNextDueTime returns the earliest DueAt of all messages, or deadline if that is earlier.
func (s *State) GetNextDueTime(deadline time.Time) time.Time {
	for _, destination := range s.Destinations {
		for _, message := range destination.Outbox {
			if message.DueAt.Before(deadline) {
				deadline = message.DueAt
			}
		}
	}
	return deadline
}

func (m *Message) buildPayload(baseURL string) *webhook.Message {
	firstIncident := m.Incidents[0]
	data := webhook.Payload{
		Rule:          firstIncident.RuleID,
		Kind:          string(firstIncident.Kind),
		Title:         firstIncident.Kind.GetTitle(),
		Advice:        firstIncident.Kind.GetRecommendedAction(),
		Link:          baseURL + "/alerts",
		IncidentCount: m.IncidentCount,
	}
	if m.IncidentCount > 1 {
		data.Title += " (" + report.FormatCount(m.IncidentCount) + ")"
	}
	for _, incident := range m.Incidents {
		data.Incidents = append(data.Incidents, webhook.IncidentItem{
			ID:       incident.ID,
			Subject:  truncateSubject(incident.Subject),
			Customer: incident.Customer,
			Value:    incident.Value.String(),
			Unit:     incident.Unit,
			Detail:   incident.Detail,
			Link:     baseURL + incident.Link,
		})
	}
	return &webhook.Message{ID: m.ID, Type: "alert.opened", Timestamp: m.CreatedAt, Payload: data}
}

func truncateSubject(text string) string {
	const maxBytes = 120
	if len(text) <= maxBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxBytes], "") + "…"
}

// NewTestMessage returns a test notification without incidents.
func NewTestMessage(now time.Time, baseURL string) *webhook.Message {
	return &webhook.Message{ID: newID("msg"), Type: "alert.test", Timestamp: now.UTC(), Payload: webhook.Payload{
		Title:     "A test from tokenmargin",
		Advice:    "Alerts will arrive here.",
		Link:      baseURL + "/alerts",
		Incidents: []webhook.IncidentItem{},
	}}
}
