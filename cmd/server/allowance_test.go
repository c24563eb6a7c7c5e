package main

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"
)

// getNoonTimeZone returns a time zone where it is about noon, so that the date does not change during a test.
func getNoonTimeZone() string { return fmt.Sprintf("Etc/GMT%+d", time.Now().UTC().Hour()-12) }

func TestAllowanceEnforcementMatchesSimulatedCost(t *testing.T) {
	const (
		customer = "acme/α 1"
		// A token costs 1000 microdollars on large and 100 on small.
		prices   = "model,input,output\nlarge,1000,1000\nsmall,100,100\n"
		plans    = "plans: [{name: pro, default: true, monthly_fee: 20}]"
		scenario = "plans: [{name: pro, default: true, monthly_fee: 20, limit: {meter: cost, at: 10, action: downshift, to: small}, guards: {requests_per_day: 30}}]\n"
	)
	random := rand.New(rand.NewPCG(1, 1))
	start := time.Now().Add(-time.Minute)
	var requestTokenCounts []int
	for range 40 {
		requestTokenCounts = append(requestTokenCounts, 300+random.IntN(700))
	}
	formatRecord := func(i int, model string) string {
		return fmt.Sprintf(
			`{"id":"request-%016d","timestamp":%q,"customer_id":%q,"model":%q,"input_tokens":%d,"output_tokens":0}`+"\n",
			i,
			start.Add(time.Duration(i)*time.Second).Format(time.RFC3339),
			customer,
			model,
			requestTokenCounts[i],
		)
	}
	importPricing := func(shell testShell) testShell {
		shell.runCommand(0, "time-zone", getNoonTimeZone())
		shell.runCommand(0, "import", shell.writeFile("prices.csv", prices), shell.writeFile("plans.yaml", plans))
		return shell
	}

	// The simulator receives all of the client's requests, without limits.
	simulationShell := importPricing(newShell(t))
	var unrestrictedUsage strings.Builder
	for i := range requestTokenCounts {
		unrestrictedUsage.WriteString(formatRecord(i, "large"))
	}
	simulationShell.runCommand(0, "import", simulationShell.writeFile("usage.jsonl", unrestrictedUsage.String()))
	simulateCOGS := func(scenarioYAML string) float64 {
		return decodeJSON[struct {
			Summary struct {
				COGS float64 `json:"cogs,string"`
			}
		}](simulationShell.withStdin(scenarioYAML).runCommand(0, "simulate", "-", "--format", "json")).Summary.COGS
	}

	shell := importPricing(testShell{T: t, directory: t.TempDir()})
	shell.withStdin(scenario).
		runCommand(0, "adopt", "-").
		assertContains("downshifted to small above $10", "tokenmargin undo 4")
	allowanceKey := shell.runCommand(0, "keys", "create", "app", "--role", "allowance").stdout
	live := shell.startServer("serve")
	live.url, _, _ = strings.Cut(live.url, "/sign-in")
	live.withAPIKey(allowanceKey).sendRequest(403, "GET /api/v1/reports/usage", "")
	var actions []string
	costMicros := 0
	for i, tokenCount := range requestTokenCounts {
		response := decodeJSON[struct{ Action, Model string }](
			live.withAPIKey(allowanceKey).
				sendRequest(200, "GET /api/v1/customers/"+url.PathEscape(customer)+"/allowance", ""),
		)
		switch actions = append(actions, response.Action); response.Action {
		case "allow", "warn":
			live.sendRequest(200, "POST /api/v1/usage", formatRecord(i, "large"))
			costMicros += tokenCount * 1000
		case "downshift":
			live.sendRequest(200, "POST /api/v1/usage", formatRecord(i, response.Model))
			costMicros += tokenCount * 100
		}
	}
	assertEqual(shell, slices.Index(actions, "block"), 30)
	assertEqual(shell, strings.Join(slices.Compact(actions), " "), "allow warn downshift block")
	shell.runCommand(0, "allowance", customer).assertContains(`"action": "block"`, "all of your 30 requests for today")

	actualCost := float64(costMicros) / 1e6
	assertEqual(shell, simulateCOGS(scenario+"exact: true"), actualCost)
	// The pro-rata simulation truncates the request that crosses the limit and treats all later requests as equal in
	// size.
	if difference := actualCost - simulateCOGS(scenario); difference < 0 || difference > 1 {
		t.Errorf(
			"the client cost $%v more than the pro-rata rule says, which is not within one request's cost",
			difference,
		)
	}
}
