package integration

import (
	"math/big"
	"net/url"
	"slices"
	"testing"
	"time"
)

// TestAllowanceAPIEqualsExactReplay applies a company's limits and guards to the same requests in two ways: by an exact
// scenario on a workspace that has none, and by a client that obeys the allowance API on a workspace that has them.
// It omits financeFiles, since a scenario keeps each customer's share of the shared costs.
func TestAllowanceAPIEqualsExactReplay(t *testing.T) {
	forEachCompany(t, func(t *testing.T, company *randomCompany) {
		const period = "from=2024-01&to=2024-04"
		company.removeUnpredictableCosts()
		unlimited := company.openConfiguredWorkspace(t, false)
		unlimited.importFile("usage.jsonl", formatCompanyRequests(company.requests))
		replay := unlimited.runScenario(period, "exact: true\n"+company.formatPlans(true))

		limited := company.openConfiguredWorkspace(t, true)
		limitedCustomers := map[string]bool{}
		for _, request := range company.requests {
			served, isLimited := limited.applyAllowance(*request)
			if isLimited {
				limitedCustomers[request.customer] = true
			}
			if served != nil {
				limited.sendUsage(served.formatJSON())
			}
		}

		actuals := limited.runReport("customers?" + period)
		for _, row := range listKeyedRows(replay, "rows", "customer_id") {
			customer := row.getPath("customer_id").getText()
			if isLimited := row.getPath("limited").value == true; isLimited != limitedCustomers[customer] {
				t.Errorf("%s.limited = %t, expected %t as in the allowance API", row.location, isLimited, !isLimited)
			}
			actualRows := actuals.findElements("rows", "customer_id", customer)
			keys := []string{"cogs", "revenue"}
			if company.hasOutcomeCharges(customer) {
				keys = []string{"cogs"} // By definition, a replayed guard does not reduce conversations or tasks.
			}
			for _, key := range keys {
				// A customer has no row if it has no subscription and all of its requests were blocked.
				expected := new(big.Rat)
				if len(actualRows) > 0 && actualRows[0].getPath(key).value != nil {
					expected = actualRows[0].getPath(key).getNumber()
				}
				if row.getPath(key).value != nil || expected.Sign() != 0 {
					row.getPath(key).assertNear(expected)
				}
			}
		}
	})
}

// applyAllowance returns request as a client that obeys the allowance API would serve it, or nil if it is blocked.
func (f *workspaceFixture) applyAllowance(request companyRequest) (served *companyRequest, isLimited bool) {
	f.t.Helper()
	f.Now = func() time.Time { return request.timestamp }
	if request.customer == "" || request.feature == internalFeature {
		return &request, false
	}
	query := url.Values{"model": {request.model}, "feature": {request.feature}}
	response := f.getAllowance(request.timestamp.Format(time.RFC3339), request.customer+"?"+query.Encode())
	switch response.getPath("action").getText() {
	case "block":
		return nil, true
	case "downshift":
		isLimited = true
		if model := response.getPath("model").getText(); model != request.model {
			request.model = model
			request.billedCost = ""
		}
	}
	if response.hasKey("max_output_tokens") {
		maxOutputTokens := response.getPath("max_output_tokens").getNumber().Num().Int64()
		isLimited = isLimited || request.outputTokens > maxOutputTokens
		request.outputTokens = min(request.outputTokens, maxOutputTokens)
	}
	return &request, isLimited
}

// hasOutcomeCharges reports whether customer is ever on a plan that charges for conversations or tasks.
func (c *randomCompany) hasOutcomeCharges(customer string) bool {
	return slices.ContainsFunc(c.subscriptions, func(row *companySubscription) bool {
		return row.customer == customer && slices.ContainsFunc(c.plans, func(plan *companyPlan) bool {
			return plan.name == row.plan && (plan.hasTerm("conversations") || plan.hasTerm("tasks"))
		})
	})
}

// removeUnpredictableCosts changes the billed costs that a replay uses, by definition, but that the allowance API and its
// client cannot know before the request is served.
func (c *randomCompany) removeUnpredictableCosts() {
	for _, request := range c.requests {
		switch {
		case request.outputTokens > guardMaxOutputTokens:
			request.billedCost = "" // A replay scales the billed cost of a truncated request.
		case request.billedCost != "":
			// A replay does not downshift if the billed cost is below the target's price, which is at most $1.21.
			request.billedCost = "1.9"
		}
	}
}
