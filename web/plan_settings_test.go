package web

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"tokenmargin/internal/auth"
	"tokenmargin/web/page/editor"
	"tokenmargin/web/page/settings"
)

func TestEditingDerivedPlanCreatesUserOverride(t *testing.T) {
	buildSubscriptionJSON := func(month time.Month, cents int) string {
		return fmt.Sprintf(
			`{"object":"subscription","id":"sub_%d","customer":"cus_%[1]d","status":"active","start_date":%d,"items":{"data":[`+
				`{"quantity":1,"price":{"id":"price_%[3]d","nickname":"Pro","currency":"usd","unit_amount":%[3]d,"recurring":{"interval":"month"}}},`+
				`{"price":{"id":"price_use","currency":"usd","unit_amount":1,"recurring":{"interval":"month","usage_type":"metered"}}}]}}`+"\n",
			month,
			time.Date(2026, month, 1, 0, 0, 0, 0, time.UTC).Unix(),
			cents,
		)
	}
	server := newTestServer(t)
	server.importFiles(t, buildSubscriptionJSON(time.January, 2000)+buildSubscriptionJSON(time.March, 2500))
	admin := server.newClientWithRole(t, auth.Admin)
	response := admin.requireStatus(http.StatusOK, "GET "+settings.PlanSettingsPath, "")
	response.assertContains("from Stripe", "tokenmargin_meter")
	if strings.Contains(response.body, ">Delete<") {
		t.Error("Stripe's plan offers to be deleted")
	}

	admin.submitForm(
		http.StatusSeeOther,
		"POST "+settings.PlanSettingsPath+"/edit",
		"name",
		"Pro",
		"effective_from",
		"2026-03-01",
		editor.FormPrefix+".name",
		"Pro",
		editor.FormPrefix+".effective_from",
		"2026-03-01",
		editor.FormPrefix+".monthly_fee",
		"27",
	)
	admin.requireStatus(http.StatusOK, "GET "+settings.PlanSettingsPath, "").
		assertContains("in place of Stripe", ">Delete<")
	userPlans := server.workspace.Ledger.GetConfig().UserPlans.Plans
	if len(userPlans) != 2 ||
		userPlans[0].MonthlyFee.ToInt64() != 20 ||
		userPlans[1].MonthlyFee.ToInt64() != 27 {
		t.Errorf("the own plans are %+v, expected Pro at 20 and then at 27", userPlans)
	}
}
