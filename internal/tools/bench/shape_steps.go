//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"tokenmargin/internal/calendar"
)

// benchmarkStep is one timed operation on a running server.
type benchmarkStep struct {
	title   string
	measure func(context.Context, *serverProcess) (time.Duration, error)
}

const (
	limitScenario  = "plans: [{name: free, default: true, limit: {meter: cost, at: 0.05}}, {name: pro, monthly_fee: 29, limit: {meter: cost, at: 5}}]"
	guardsScenario = `plans:
  - {name: free, default: true, guards: {requests_per_day: 5, max_output_tokens: 1000}}
  - {name: pro, monthly_fee: 29, guards: {requests_per_minute: 3, max_context_tokens: 30000}}
  - {name: api, usage: [{meter: cost, price: 2.4}], guards: {tokens_per_minute: 200000}}`
)

func newRequestStep(title, method, path string) benchmarkStep {
	return benchmarkStep{
		title: title,
		measure: func(ctx context.Context, server *serverProcess) (time.Duration, error) {
			return server.timeRequest(ctx, method, path, nil, nil)
		},
	}
}

func newSimulationStep(title, scenario string) benchmarkStep {
	return benchmarkStep{
		title: title,
		measure: func(ctx context.Context, server *serverProcess) (time.Duration, error) {
			return server.timeSimulation(ctx, scenario)
		},
	}
}

// buildReportSteps returns one step per report name. As in buildPageSteps, queryByName supplies required parameters,
// which step titles omit.
func buildReportSteps(queryByName map[string]string, names ...string) (steps []benchmarkStep) {
	for _, name := range names {
		reportName, query, _ := strings.Cut(name, "?")
		steps = append(
			steps,
			newRequestStep(
				"Report `"+name+"`",
				http.MethodGet,
				"/api/v1/reports/"+reportName+"?limit=100&"+query+queryByName[name],
			),
		)
	}
	return steps
}

func buildPageSteps(queryByName map[string]string, pages ...string) (steps []benchmarkStep) {
	for _, page := range pages {
		steps = append(
			steps,
			newRequestStep("Page `/"+page+"`", http.MethodGet, strings.TrimSuffix("/"+page+"?"+queryByName[page], "?")),
		)
	}
	return steps
}

func buildUsageSteps(exampleRequest usageRequest) []benchmarkStep {
	queryByName := map[string]string{
		"customer": "customer=" + url.QueryEscape(exampleRequest.CustomerID),
		"request":  "id=" + url.QueryEscape(exampleRequest.ID),
	}
	return slices.Concat(
		buildReportSteps(queryByName, dashboardReports...),
		buildReportSteps(
			queryByName,
			"usage",
			"usage?by=customer",
			"usage?by=day",
			"usage?by=tag:squad",
			"cache?by=customer",
			"plans?by=month",
			"customer",
			"charges",
			"request",
			"health",
			"cache-advice",
			"cache-drops",
			"conversations",
			"conversations?by=threshold",
			"drivers",
			"drivers?by=customer",
			"tasks",
			"compare",
			"cascades",
			"latency",
			"tiers",
			"levers",
			"findings",
			"self-host",
			"calculator",
			"abuse",
		),
		buildPageSteps(
			queryByName,
			"",
			"customers",
			"customer",
			"plans",
			"cache",
			"free-tier",
			"usage",
			"request",
			"lab",
			"lab?start=cap",
			"lab/optimize",
			"lab/saved",
			"conversations",
			"drivers",
			"tasks",
			"latency",
			"levers",
			"self-host",
			"calculator",
			"abuse",
			"alerts",
			"import",
			"imports",
			"settings",
			"settings/plans",
			"settings/plans/edit",
			"settings/prices",
			"settings/health",
			"settings/currency",
		),
		[]benchmarkStep{
			newSimulationStep("What-if, every plan changed", fmt.Sprintf(allPlansScenarioFormat, 0)),
			newSimulationStep("What-if with limits", limitScenario),
			newSimulationStep("What-if with request-level guards", guardsScenario),
			{title: "Optimizer", measure: func(ctx context.Context, server *serverProcess) (time.Duration, error) {
				return server.timeOptimizer(ctx)
			}},
			newRequestStep(
				"Add an alert rule, and check every rule",
				http.MethodPost,
				"/api/v1/alert-rules?kind=plan_margin&threshold=0.6",
			),
			newRequestStep("Export every customer as CSV", http.MethodGet, "/api/v1/reports/customers?format=csv"),
			newRequestStep("Export every customer as XLSX", http.MethodGet, "/api/v1/reports/customers?format=xlsx"),
			newRequestStep("Export every request as Parquet", http.MethodGet, "/api/v1/export"),
		})
}

// buildFinanceSteps returns the steps that require invoices, costs and provider bills. They close and then reopen the
// month before lastMonth.
func buildFinanceSteps(lastMonth calendar.Month) []benchmarkStep {
	monthQuery := "month=" + (lastMonth - 1).String()
	return slices.Concat(
		buildReportSteps(
			nil,
			"revenue",
			"invoices",
			"billing",
			"shortfall",
			"cogs",
			"reconciliation",
			"bridge",
			"bridge?by=customer",
			"cohorts",
			"projection",
		),
		buildPageSteps(nil, "revenue", "cogs", "reconciliation", "bridge", "close"),
		[]benchmarkStep{
			newRequestStep("Report `overview` with invoices", http.MethodGet, "/api/v1/reports/overview"),
			newRequestStep("Close a month", http.MethodPost, "/api/v1/closings?"+monthQuery),
			newRequestStep("Report `restatements`", http.MethodGet, "/api/v1/reports/restatements"),
			newRequestStep("The month's pack as XLSX", http.MethodGet, "/api/v1/pack?"+monthQuery),
			newRequestStep("Page `/close/pack`", http.MethodGet, "/close/pack?"+monthQuery),
			newRequestStep("Reopen the month", http.MethodDelete, "/api/v1/closings?"+monthQuery),
		},
	)
}
