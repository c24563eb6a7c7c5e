package integration

import (
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"
)

// getAllowance returns the allowance response at timestamp (RFC 3339). customerQuery is a customer ID, optionally
// followed by "?" and query parameters.
func (f *workspaceFixture) getAllowance(timestamp, customerQuery string) jsonResult {
	f.t.Helper()
	now, err := time.Parse(time.RFC3339, timestamp)
	f.requireNoError(err)
	f.Now = func() time.Time { return now }
	id, query, _ := strings.Cut(customerQuery, "?")
	values, err := url.ParseQuery(query)
	f.requireNoError(err)
	response, err := f.Allowances.GetAllowance(f.t.Context(), id, values)
	return f.decodeResult("allowance of "+customerQuery, response, err)
}

const (
	plansWithLimits = `plans:
  - {name: free, default: true, guards: {requests_per_day: 5, requests_per_minute: 2, blocked_models: [dollar], fallback_model: dime, blocked_features: [agent]}}
  - {name: pro, monthly_fee: 20, usage: [{meter: tokens, included: 6000, price: 1}], limit: {meter: cost, at: 10}}
  - {name: team, seat_fee: 20, limit: {meter: requests, per_seat: 2, action: downshift, to: dime}}
  - {name: chats, monthly_fee: 5, limit: {meter: conversations, at: 2}}
`
	midMayTimestamp = "2026-05-10T12:00:30Z"
)

func TestAllowanceWarnsAt80PercentAndBlocksAtLimit(t *testing.T) {
	fixture := newFixture(
		t,
		plansWithLimits,
		"acme,pro,2026-03-16,,",
		formatRequestWithCost("2026-04-15", "acme", 50),
		formatRequestWithCost("2026-04-16", "acme", 7),
	)
	fixture.getAllowance(midMayTimestamp, "acme").
		assertFields("action=allow plan=pro limit.used=7 limit.remaining=3 cycle_start=2026-04-16T00:00:00Z resets_at=2026-05-16T00:00:00Z " +
			"allowances.0.used=7000 allowances.0.included=6000 allowances.0.remaining=0")
	fixture.getAllowance(midMayTimestamp, "acme?warn_at=0.7").assertFields("action=warn")
	fixture.sendUsage(formatRequestWithCost("2026-05-10", "acme", 1))
	fixture.getAllowance(midMayTimestamp, "acme").assertFields("action=warn limit.share=0.8")
	fixture.importFile("late.jsonl", formatRequestWithCost("2026-05-01", "acme", 2))
	blockedResponse := fixture.getAllowance(midMayTimestamp, "acme")
	blockedResponse.assertFields("action=block reason=limit limit.used=10 retry_at=2026-05-16T00:00:00Z")
	actual := blockedResponse.getPath("message").
		getText()
	expected := "You have used all of your usage for this billing period. The count starts again on 16 May."
	if actual != expected {
		t.Errorf("the message is %q", actual)
	}
	fixture.getAllowance("2026-05-16T00:00:00Z", "acme").assertFields("action=allow limit.used=0")
	fixture.importFile("plans.yaml", "plans: [{name: pro, effective_from: 2026-05-10, limit: {meter: cost, at: 20}}]")
	fixture.getAllowance(midMayTimestamp, "acme").assertFields("action=allow limit.used=10 limit.at=20")
	fixture.importFile("prices.csv", "model,input,output\ndollar,2000,2000\n")
	fixture.getAllowance(midMayTimestamp, "acme").assertFields("action=block limit.used=20")
}

func TestAllowanceReturnsDownshiftModelAndScalesLimitBySeats(t *testing.T) {
	fixture := newFixture(
		t,
		plansWithLimits,
		"acme,team,2026-05-01,,1 acme,team,2026-05-12,,3",
		formatRequestWithCost("2026-05-02", "acme", 1),
		formatRequestWithCost("2026-05-03", "acme", 1),
	)
	fixture.getAllowance(midMayTimestamp, "acme").assertFields("action=downshift model=dime")
	// acme-large is cheaper than the downshift target, dime.
	fixture.getAllowance(midMayTimestamp, "acme?model=acme-large").assertFields("action=downshift model=acme-large")
	fixture.getAllowance("2026-05-12T00:00:00Z", "acme").assertFields("action=allow limit.used=2 limit.at=6")
}

func TestAllowanceEnforcesDayMinuteModelAndFeatureGuards(t *testing.T) {
	fixture := newFixture(t, plansWithLimits, "acme,pro,2026-05-01,,")
	fixture.requireNoError(fixture.ConfigEditor.SetTimeZone(t.Context(), "", "Asia/Tokyo"))
	fixture.getAllowance(midMayTimestamp, "newcomer").
		assertFields("action=allow plan=free limit=null quotas.0.remaining=5")
	fixture.getAllowance(midMayTimestamp, "newcomer?model=dollar").
		assertFields("action=downshift model=dime reason=blocked_models")
	fixture.getAllowance(midMayTimestamp, "newcomer?model=dollar&feature=Agent").
		assertFields("action=block reason=blocked_features")
	fixture.sendUsage(
		formatRequestWithCost("2026-05-09T14:59:00Z", "newcomer", 1) + formatRequestWithCost(
			"2026-05-10T12:00:01Z",
			"newcomer",
			1,
		) + formatRequestWithCost("2026-05-10T12:00:02Z", "newcomer", 1),
	)
	fixture.getAllowance(midMayTimestamp, "newcomer").
		assertFields("action=block reason=requests_per_minute retry_at=2026-05-10T21:01:00+09:00 quotas.0.used=2")
	fixture.getAllowance("2026-05-10T12:01:00Z", "newcomer").assertFields("action=allow")
	fixture.sendUsage(
		formatRequestWithCost("2026-05-09T15:00:00Z", "newcomer", 1) + formatRequestWithCost(
			"2026-05-10T03:00:00Z",
			"newcomer",
			1,
		),
	)
	fixture.getAllowance("2026-05-10T12:01:00Z", "newcomer").assertFields("action=warn reason=requests_per_day")
	fixture.sendUsage(formatRequestWithCost("2026-05-10T04:00:00Z", "newcomer", 1))
	fixture.getAllowance("2026-05-10T12:01:00Z", "newcomer").
		assertFields("action=block retry_at=2026-05-11T00:00:00+09:00")
}

func TestAllowanceCountsConversationOnce(t *testing.T) {
	formatTurn := func(day, id string) string {
		return formatRequestWithCost(day, "acme", 1, `"conversation_id":"`+id+`"`)
	}
	fixture := newFixture(
		t,
		plansWithLimits,
		"acme,chats,2026-04-01,,",
		formatTurn("2026-04-30", "old"),
		formatTurn("2026-05-01", "old"),
		formatTurn("2026-05-02", "a"),
	)
	fixture.getAllowance(midMayTimestamp, "acme").assertFields("limit.used=1")
	fixture.sendUsage(formatTurn("2026-05-09", "a") + formatTurn("2026-05-09", "old"))
	fixture.getAllowance(midMayTimestamp, "acme").assertFields("action=allow limit.used=1")
	fixture.sendUsage(formatTurn("2026-05-10", "b"))
	fixture.getAllowance(midMayTimestamp, "acme").assertFields("action=block limit.used=2")
}

func TestAllowanceReflectsCustomerLinksReplacementsAndUndo(t *testing.T) {
	fixture := newFixture(t, plansWithLimits, "acme,pro,2026-05-01,,")
	fixture.importFile("customers.csv", "customer_id,user_id\nacme,kim\n")
	const idField = `"id":"request-0000000000000001"`
	fixture.sendUsage(formatRequest("2026-05-02", "", "dollar", 1000, 0, idField, `"user_id":"kim"`))
	fixture.getAllowance(midMayTimestamp, "kim").assertFields("customer_id=acme limit.used=1")
	fixture.sendUsage(formatRequest("2026-05-02", "", "dollar", 1000, 2000, idField, `"user_id":"kim"`))
	importID := fixture.importFile("more.jsonl", formatRequestWithCost("2026-05-03", "acme", 4))
	fixture.getAllowance(midMayTimestamp, "acme").assertFields("limit.used=7")
	_, err := fixture.History.UndoImport(t.Context(), importID)
	fixture.requireNoError(err)
	fixture.getAllowance(midMayTimestamp, "acme").assertFields("limit.used=3")
}

func TestPerMinuteGuardCountsRequestsWithClockSkew(t *testing.T) {
	fixture := newFixture(t, plansWithLimits, "acme,pro,2026-05-01,,")
	fixture.sendUsage(
		formatRequestWithCost("2026-05-10T12:01:01Z", "new", 1) + formatRequestWithCost(
			"2026-05-10T12:01:02Z",
			"new",
			1,
		),
	)
	fixture.getAllowance("2026-05-10T12:00:59Z", "new").assertFields("action=allow")
	fixture.getAllowance("2026-05-10T12:01:03Z", "new").assertFields("action=block reason=requests_per_minute")
}

func TestAllowanceSupportsCreditsAndForeignCurrency(t *testing.T) {
	fixture := newFixture(t, `plans:
  - {name: euro, currency: EUR, monthly_fee: 20, limit: {meter: cost, at: 10}}
  - {name: credits, monthly_fee: 20, trial_days: 10, credits: [{meter: requests, credits: 5, models: [dollar]}, {meter: requests, credits: 1}], limit: {meter: credits, at: 6}}
`, "a,euro,2025-04-01,, b,credits,2025-04-01,,", formatRequestWithCost("2025-04-02", "a", 10), formatRequestWithCost("2025-04-02", "b", 1), formatRequest("2025-04-03", "b", "dime", 1, 1))
	fixture.getAllowance("2025-04-20T00:00:00Z", "a").assertFields("action=allow unpriced_requests=1")
	fixture.importFile("rates.csv", testExchangeRates)
	// Converted at the exchange rate of the cycle's first day.
	fixture.getAllowance("2025-04-20T00:00:00Z", "a").
		assertFields("action=warn currency=EUR limit.used=8 unpriced_requests=0")
	fixture.getAllowance("2025-04-10T00:00:00Z", "b").
		assertFields("action=block limit.used=6 resets_at=2025-04-11T00:00:00Z")
	fixture.getAllowance("2025-04-11T00:00:00Z", "b").
		assertFields("action=allow limit.used=0 resets_at=2025-05-11T00:00:00Z")
}

func TestCycleResetsWhenDSTSkipsMidnight(t *testing.T) {
	fixture := newFixture(
		t,
		plansWithLimits,
		"acme,pro,2026-08-06,,",
		formatRequestWithCost("2026-09-06T03:59:59Z", "acme", 10),
		formatRequestWithCost("2026-09-06T04:00:00Z", "acme", 1),
	)
	fixture.requireNoError(fixture.ConfigEditor.SetTimeZone(t.Context(), "", "America/Santiago"))
	fixture.getAllowance("2026-09-06T03:59:59Z", "acme").
		assertFields("action=block limit.used=10 retry_at=2026-09-06T01:00:00-03:00")
	fixture.getAllowance("2026-09-06T04:00:00Z", "acme").assertFields("action=allow limit.used=1")
}

func TestAllowanceIncludesAcknowledgedRequestsUnderConcurrentWrites(t *testing.T) {
	fixture := newFixture(t, plansWithLimits, "c0,pro,2026-05-01,, c1,pro,2026-05-01,, c2,pro,2026-05-01,,")
	fixture.getAllowance(midMayTimestamp, "c0").assertFields("limit.used=0")
	const requestCount = 25
	var waitGroup sync.WaitGroup
	for _, id := range []string{"c0", "c1", "c2"} {
		waitGroup.Go(func() {
			for n := 1; n <= requestCount; n++ {
				fixture.sendUsage(
					formatRequestWithCost("2026-05-09", id, 1, fmt.Sprintf(`"id":"request-%s-%012d"`, id, n)),
				)
				response, err := fixture.Allowances.GetAllowance(t.Context(), id, nil)
				fixture.decodeResult(id, response, err).assertFields(fmt.Sprint("limit.used=", n))
			}
		})
	}
	waitGroup.Go(func() {
		for n := range 9 {
			fixture.requireNoError(fixture.Store.FlushWAL(t.Context()))
			id := fixture.importFile(
				"other.jsonl",
				formatRequestWithCost("2026-05-08", fmt.Sprint("other", n), int64(2+n)),
			)
			if n%3 == 0 {
				_, err := fixture.History.UndoImport(t.Context(), id)
				fixture.requireNoError(err)
			}
			fixture.requireNoError(fixture.Store.CompactSegments(t.Context()))
		}
	})
	waitGroup.Wait()
	erasure, err := fixture.Eraser.EraseCustomer(t.Context(), "", "c1")
	fixture.requireNoError(err)
	for range 2 {
		fixture.getAllowance(midMayTimestamp, "c0").assertFields(fmt.Sprint("limit.used=", requestCount))
		fixture.getAllowance(midMayTimestamp, erasure.Pseudonym).assertFields(fmt.Sprint("limit.used=", requestCount))
		fixture.getAllowance(midMayTimestamp, "c1").assertFields("plan=free")
		fixture.reopenWorkspace()
	}
}
