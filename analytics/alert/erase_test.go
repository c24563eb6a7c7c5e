package alert_test

import (
	"encoding/json"
	"strings"
	"testing"

	"tokenmargin/analytics/alert"
)

func TestEraseRemovesCustomerFromRulesIncidentsAndOutbox(t *testing.T) {
	fixture := newAlertFixture(
		t,
		buildPlansYAML(10),
		buildSubscriptionsCSV("cus_zebra"),
		"customer_id,name\ncus_zebra,Zebra Ltd\n",
	)
	fixture.addWebhookDestination()
	fixture.importFiles(fixture.buildUsageWithCost(1, 10, "cus_zebra", "", 2))
	fixture.now = getAprilNoon(10)
	fixture.requireNoError(fixture.addRule(alert.Budget, "5", alert.Target{Customer: "cus_zebra"}))
	fixture.importFiles(buildPlansYAML(100))
	fixture.requireNoError(fixture.workspace.Alerts.CheckAlerts(t.Context()))
	fixture.importFiles(buildPlansYAML(10))
	fixture.requireNoError(fixture.workspace.Alerts.CheckAlerts(t.Context()))
	containsCustomerName := func() bool {
		stateJSON, err := json.Marshal(fixture.getState())
		fixture.requireNoError(err)
		return strings.Contains(strings.ToLower(string(stateJSON)), "zebra")
	}
	state := fixture.getState()
	if !containsCustomerName() || len(state.ResolvedIncidents) != 1 ||
		len(state.Destinations[0].Outbox) != 2 {
		t.Fatalf("there is too little to erase: %+v", state)
	}
	erasure, err := fixture.workspace.Eraser.EraseCustomer(t.Context(), "test", "cus_zebra")
	fixture.requireNoError(err)
	if containsCustomerName() {
		t.Errorf("the customer is still named: %+v", fixture.getState())
	}
	fixture.assertAlerts(getAprilNoon(10), 2, alert.CustomerLoss, erasure.Pseudonym+"=-50")
	fixture.assertAlerts(getAprilNoon(11), 0, alert.Budget, "Customer "+erasure.Pseudonym+"=20")
}
