package alert_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"tokenmargin/analytics/alert"
	"tokenmargin/internal/store"
)

func TestIncidentsOfOneRuleAreBatchedIntoOneMessage(t *testing.T) {
	var customers []string
	for i := range 600 {
		customers = append(customers, fmt.Sprint("c", i))
	}
	fixture := newAlertFixture(t, buildPlansYAML(10), buildSubscriptionsCSV(append(customers, "late", "later")...))
	fixture.addWebhookDestination()
	var usageLog strings.Builder
	for i, id := range customers {
		usageLog.WriteString(fixture.buildUsageWithCost(1, 5, id, "", 1+float64(i)/100))
	}
	fixture.importFiles(usageLog.String())
	actual := fixture.evaluateAndSend(getAprilNoon(5))
	if len(actual) != 1 || actual[0].Payload.IncidentCount != 600 || len(actual[0].Payload.Incidents) != 20 ||
		actual[0].Payload.Incidents[0].Customer != "c599" {
		t.Fatalf("actual %+v", actual)
	}
	if state := fixture.getState(); len(state.OpenIncidents) != 500 || state.CountActiveSubjects() != 600 {
		t.Errorf("%d are open, and %d counted", len(state.OpenIncidents), state.CountActiveSubjects())
	}
	// High-severity findings displace others from the full list. Their message is delayed by the 1-hour batch interval.
	for i, id := range []string{"late", "later"} {
		fixture.importFiles(fixture.buildUsageWithCost(1, 5, id, "", 50))
		if actual := fixture.evaluateAndSend(getAprilNoon(5).Add(time.Duration(i+1) * time.Minute)); len(actual) > 0 {
			t.Errorf("actual %+v", actual)
		}
	}
	if actual := fixture.evaluateAndSend(
		getAprilNoon(5).Add(time.Hour),
	); len(actual) != 1 || actual[0].Payload.IncidentCount != 2 ||
		len(fixture.getState().OpenIncidents) != 500 {
		t.Errorf("actual %+v", actual)
	}
}

func TestDeliveryRetriesWithBackoffThenDropsMessage(t *testing.T) {
	fixture := newAlertFixture(t)
	fixture.addWebhookDestination()
	fixture.setResponseStatus(http.StatusServiceUnavailable)
	fixture.importFiles(fixture.buildUsageLines(1, 1, `"model":"house-blend","input_tokens":5`))
	firstDelivery := fixture.evaluateAndSend(getAprilNoon(1))
	for _, minutes := range []float64{5.0 / 60, 5, 30, 120, 300, 600, 840, 1200, 1440} {
		start := fixture.now
		retryDelay := time.Duration(minutes * float64(time.Minute))
		earlyDeliveries := fixture.evaluateAndSend(
			start.Add(retryDelay - time.Second),
		)
		dueDeliveries := fixture.evaluateAndSend(start.Add(retryDelay + retryDelay/10))
		if len(earlyDeliveries) > 0 || len(dueDeliveries) != 1 ||
			fmt.Sprint(dueDeliveries) != fmt.Sprint(firstDelivery) {
			t.Fatalf(
				"after %s: %+v early and %+v in time, expected %+v",
				retryDelay,
				earlyDeliveries,
				dueDeliveries,
				firstDelivery,
			)
		}
	}
	destination := fixture.getState().Destinations[0]
	if len(destination.Outbox) != 0 ||
		destination.DroppedCount != 1 ||
		destination.LastFailureReason != "it answered 503 Service Unavailable" {
		t.Errorf("the destination is %+v", destination)
	}
	fixture.setResponseStatus(http.StatusGone)
	fixture.importFiles(fixture.buildUsageLines(5, 5, `"model":"second-blend","input_tokens":5`))
	actual := fixture.evaluateAndSend(getAprilNoon(5))
	if len(actual) != 1 || len(fixture.evaluateAndSend(getAprilNoon(6))) != 0 ||
		fixture.getState().Destinations[0].PauseReason == "" {
		t.Errorf("410 did not pause the destination: %+v", actual)
	}
}

func TestNewAndRestoredDestinationsSkipExistingIncidents(t *testing.T) {
	fixture := newAlertFixture(t)
	importUnpricedModel := func(name string) {
		fixture.importFiles(fixture.buildUsageLines(1, 1, `"model":"`+name+`-blend","input_tokens":5`))
	}
	importUnpricedModel("a")
	fixture.addWebhookDestination()
	fixture.assertAlerts(getAprilNoon(1), 0, alert.UnpricedModel, "a-blend=1")
	importUnpricedModel("b")
	fixture.requireNoError(fixture.workspace.Alerts.CheckAlerts(t.Context()))
	var backup bytes.Buffer
	fixture.requireNoError(fixture.workspace.Store.WriteBackup(t.Context(), &backup))
	fixture.assertAlerts(getAprilNoon(1), 1, alert.UnpricedModel, "a-blend=1; b-blend=1")

	directory := t.TempDir()
	fixture.requireNoError(store.RestoreBackup(t.Context(), directory, &backup))
	fixture.openWorkspace(directory)
	importUnpricedModel("c")
	fixture.assertAlerts(getAprilNoon(2), 0, alert.UnpricedModel, "a-blend=1; b-blend=1; c-blend=1")
	fixture.requireNoError(fixture.workspace.Alerts.ResumeDestination(t.Context(), "test", "hook"))
	importUnpricedModel("d")
	actual := fixture.evaluateAndSend(getAprilNoon(2))
	if len(actual) != 1 || actual[0].Payload.IncidentCount != 1 ||
		actual[0].Payload.Incidents[0].Subject != "d-blend" {
		t.Errorf("actual %+v", actual)
	}
}
