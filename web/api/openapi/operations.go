package openapi

import (
	"net/http"
	"reflect"
	"slices"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/accounting"
	"tokenmargin/analytics/allowance"
	"tokenmargin/analytics/optimize"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/app"
	"tokenmargin/internal/store"
	"tokenmargin/web/action"
	"tokenmargin/web/api"
	"tokenmargin/web/download"
)

// operationsByRoute holds the OpenAPI metadata of each route in listAPIRoutes, keyed by method and path.
var operationsByRoute = map[string]operation{
	"GET /healthz": {
		id:       "health",
		summary:  "Answers ok while the server runs",
		response: newBinaryPayload("", "text/plain"),
	},
	"GET /metrics": {
		id:       "metrics",
		summary:  "Prometheus metrics",
		response: newBinaryPayload("", "text/plain"),
	},
	"GET /api/v1/openapi.json": {id: "openapi", summary: "This document", response: newJSONPayload[map[string]any]()},
	"POST /api/v1/usage": {
		id:         "send-usage",
		summary:    "Stores requests",
		parameters: liveParameters,
		body: newBinaryPayload(
			"Our records or a vendor's, plain, gzip or zstd. It is recognised by its content.",
			"application/json",
			"application/x-ndjson",
			"text/csv",
		),
		response: newJSONPayload[api.UsageResponse](),
		otherResponses: map[int]payload{
			http.StatusBadRequest: {
				types: []reflect.Type{
					reflect.TypeFor[api.RejectedBatchResponse](),
					reflect.TypeFor[api.ErrorResponse](),
				},
			},
		},
	},
	"POST /v1/traces": {
		id: "send-traces", summary: "Stores the model calls in OTLP spans", parameters: liveParameters,
		body:     newBinaryPayload("OTLP's ExportTraceServiceRequest.", api.ProtobufMediaType, "application/json"),
		response: newJSONPayload[api.TraceResponse](api.ProtobufMediaType),
	},
	"GET " + api.ReportsPath: {
		parameters: append(
			slices.Clip(reportParameters),
			newQueryParameter(
				"restated",
				"Shows closed months as today's data and prices have them.",
			).withSchema(booleanSchema),
		),
		response: newBinaryPayload("", reportMediaTypes...),
	},
	"POST /api/v1/simulations": {
		id:         "simulate",
		summary:    "Replays real usage under a scenario",
		parameters: simulationParameters,
		response:   simulationPayload,
		body: payload{
			description: "The scenario. Amounts may be numbers too.",
			types:       newJSONPayload[simulate.Scenario]().types,
			mediaTypes:  []string{download.YamlMediaType},
		},
	},
	"GET /api/v1/simulations": {
		id:       "simulate-by-link",
		summary:  "The same, for a link",
		response: simulationPayload,
		parameters: append(
			slices.Clip(simulationParameters),
			newQueryParameter("scenario", "The scenario, as JSON or YAML."),
		),
	},
	"GET /api/v1/optimum": {
		id:       "optimize",
		summary:  "Searches for the pricing that reaches a margin",
		response: newJSONPayload[optimize.Report](append(slices.Clip(reportMediaTypes), download.YamlMediaType)...),
		parameters: append(
			slices.Clip(periodParameters),
			newQueryParameter("plan", "The plan to reprice.").markRequired(),
			newQueryParameter("margin", "The margin rate to reach. The default is 0.7.").withSchema(numberSchema),
			newQueryParameter(
				"affected",
				"The largest share of customers who may pay more or hit a limit. The default is 0.05.",
			).withSchema(numberSchema),
			newQueryParameter("downshift_to", "The model to which limits downshift."),
			newQueryParameter(
				"format",
				"yaml is the best pricing as a scenario.",
				"json",
				"csv",
				"xlsx",
				"table",
				"yaml",
			),
		),
	},
	"GET " + api.AllowancePath: {
		id:       "allowance",
		summary:  "What a customer may still use, and what to do with its next request",
		response: newJSONPayload[allowance.Response](),
		parameters: []apiParameter{
			{
				Name:        "id",
				In:          "path",
				Description: "The customer's id, or a linked user's, key's or team's.",
				IsRequired:  true,
				Schema:      &schema{Type: "string"},
			},
			newQueryParameter("model", "The model that the request is for."),
			newQueryParameter("feature", "Its feature."),
			newQueryParameter(
				"warn_at",
				"The share of a limit from which to warn. The default is 0.8.",
			).withSchema(numberSchema),
		},
	},
	"POST /api/v1/adoptions": {
		id:       "adopt",
		summary:  "Turns a scenario into dated plan versions",
		status:   http.StatusCreated,
		response: newJSONPayload[simulate.Adoption](),
		parameters: []apiParameter{
			newQueryParameter("effective_from", "The first day of the new terms. The default is today."),
		},
		body: payload{
			description: "The scenario.",
			types:       newJSONPayload[simulate.Scenario]().types,
			mediaTypes:  []string{download.YamlMediaType},
		},
	},

	"GET /api/v1/imports": {
		id:         "list-imports",
		summary:    "The imports",
		parameters: rowParameters,
		response:   newRowsPayload[api.ImportRow](),
	},
	"POST /api/v1/imports": {
		id:      "import",
		summary: "Imports a file of any kind",
		body:    newBinaryPayload("One file, or an archive.", echo.MIMEOctetStream),
		parameters: append(
			slices.Clip(importParameters),
			newQueryParameter("name", "The name in the list of imports."),
			newQueryParameter(
				"together",
				"Stores an archive's small usage files as one import.",
			).withSchema(booleanSchema),
			newQueryParameter("in_folder", "Passes over a body with nothing to import.").withSchema(booleanSchema),
		),
		response:       newJSONPayload[api.ImportResponse](),
		otherResponses: map[int]payload{http.StatusUnprocessableEntity: newJSONPayload[api.ImportResponse]()},
	},
	"DELETE /api/v1/imports/:id": {
		id: "undo", summary: "Takes an import back", response: newJSONPayload[store.Import](),
		parameters: []apiParameter{
			{Name: "id", In: "path", Description: "The import's number.", IsRequired: true, Schema: &integerSchema},
		},
	},
	"POST /api/v1/deletions": {
		id:       "delete-requests",
		summary:  "Deletes requests, in a way that can be undone",
		response: newJSONPayload[app.DeletionResult](),
		parameters: append(
			slices.Clip(periodParameters),
			newQueryParameter("id", "The request's id."),
			newQueryParameter("source", "With from and to, instead of id: the source, or (none)."),
			newQueryParameter("dry_run", "Counts, and deletes nothing.").withSchema(booleanSchema),
		),
	},
	"POST /api/v1/source-overlaps": {
		id:      "set-source-rule",
		summary: "Says how the matching calls of two sources count",
		status:  http.StatusNoContent,
		parameters: []apiParameter{
			newQueryParameter("first", "A source, or (none).").markRequired(),
			newQueryParameter("second", "The other source.").markRequired(),
			newQueryParameter(
				"count",
				"Once by the evidence, twice, or once as the first or the second source logged them.",
				"auto",
				"both",
				"first",
				"second",
			).markRequired(),
		},
	},
	"GET /api/v1/export": {
		id:         "export",
		summary:    "The requests as Parquet, each once",
		parameters: periodParameters,
		response:   newBinaryPayload("", api.ParquetMediaType),
	},
	"POST /api/v1/time-zone": {
		id:         "set-time-zone",
		summary:    "Sets the reports' time zone",
		parameters: []apiParameter{newQueryParameter("name", "An IANA name.").markRequired()},
		status:     http.StatusNoContent,
	},
	"POST /api/v1/currency": {
		id: "set-currency", summary: "Sets the reports' currency", status: http.StatusNoContent,
		parameters: []apiParameter{newQueryParameter("code", "An ISO 4217 code, such as EUR.").markRequired()},
	},
	"GET /api/v1/sums/terms": {
		id:         "sum-terms",
		summary:    "Where another engine must split a period's sums",
		parameters: periodParameters,
		response:   newJSONPayload[api.RollupConfig](),
	},
	"POST /api/v1/sums": {
		id:       "replace-sums",
		summary:  "Stores a table's sums in place of those of the same period",
		response: newJSONPayload[api.ImportResponse](),
		parameters: append(
			slices.Clip(periodParameters),
			newQueryParameter("table", "The name that the sums are kept under.").markRequired(),
			newQueryParameter("cuts", "The cuts that they were split at, as JSON.").markRequired(),
			newQueryParameter(
				"overlap",
				"Stores them beside single requests, or another table's sums, of the same days.",
				"both",
			),
		),
		body: newBinaryPayload("Usage records with requests and sum_prompt_tokens.", "application/x-ndjson"),
	},

	"GET /api/v1/months": {
		id: "list-months", summary: "Each month's state, and what to check before closing it",
		parameters: slices.Concat(periodParameters, rowParameters),
		response:   newRowsPayload[accounting.MonthCloseStatus](),
	},
	"POST /api/v1/closings": {
		id:         "close-month",
		summary:    "Freezes a month's figures",
		parameters: []apiParameter{monthParameter},
		status:     http.StatusCreated,
		response:   newJSONPayload[action.Closing](),
	},
	"DELETE /api/v1/closings": {
		id:         "reopen-month",
		summary:    "Lets a closed month follow the data again",
		parameters: []apiParameter{monthParameter},
		status:     http.StatusNoContent,
	},
	"GET /api/v1/pack": {
		id:       "pack",
		summary:  "A month's reports as one workbook, or as one page to print",
		response: newBinaryPayload("", download.XLSXMediaType, "text/html"),
		parameters: []apiParameter{
			monthParameter,
			newQueryParameter("format", "The default is xlsx.", "xlsx", "html"),
			newQueryParameter(
				"restated",
				"Shows closed months as today's data and prices have them.",
			).withSchema(booleanSchema),
		},
	},

	"GET /api/v1/alerts": {
		id:       "list-incidents",
		summary:  "The open incidents, or the resolved ones",
		response: newRowsPayload[api.IncidentRow](),
		parameters: append(
			slices.Clip(rowParameters),
			newQueryParameter("state", "The default is open.", "open", "resolved", "all"),
		),
	},
	"GET " + api.RulesPath: {
		id:         "list-alert-rules",
		summary:    "The rules",
		parameters: rowParameters,
		response:   newRowsPayload[api.RuleRow](),
	},
	"POST " + api.RulesPath: {
		id:       "add-alert-rule",
		summary:  "Adds a budget or a margin target",
		status:   http.StatusCreated,
		response: newJSONPayload[api.RuleRow](),
		parameters: []apiParameter{
			newQueryParameter("kind", "What to watch.", "budget", "plan_margin").markRequired(),
			thresholdParameter.markRequired(),
			newQueryParameter("plan", "Only this plan."),
			newQueryParameter("feature", "Only this feature, in a budget."),
			newQueryParameter("customer", "Only this customer, in a budget."),
		},
	},
	"PATCH " + api.RulesPath: {
		id:      "change-alert-rule",
		summary: "Sets a rule's threshold, or turns it on or off",
		status:  http.StatusNoContent,
		parameters: []apiParameter{
			ruleParameter,
			thresholdParameter,
			newQueryParameter("on", "Whether the rule is checked.").withSchema(booleanSchema),
		},
	},
	"DELETE " + api.RulesPath: {
		id:         "remove-alert-rule",
		summary:    "Removes a budget or a margin target",
		parameters: []apiParameter{ruleParameter},
		status:     http.StatusNoContent,
	},
	"GET " + api.DestinationsPath: {
		id:         "list-destinations",
		summary:    "The destinations, without their secrets",
		parameters: rowParameters,
		response:   newRowsPayload[action.DestinationRow](),
	},
	"POST " + api.DestinationsPath: {
		id:       "add-destination",
		summary:  "Adds a destination. A webhook's signing secret is shown once",
		status:   http.StatusCreated,
		response: newJSONPayload[api.Secret](),
		body: payload{
			description:    "The url is taken only from the body. The format is webhook or slack.",
			typesMediaType: echo.MIMEApplicationForm,
			types: []reflect.Type{reflect.TypeFor[struct {
				Name   string `json:"name"`
				URL    string `json:"url"`
				Format string `json:"format,omitempty"`
			}]()},
		},
	},
	"DELETE " + api.DestinationsPath: {
		id:         "remove-destination",
		summary:    "Removes a destination and its waiting messages",
		parameters: destinationParameter,
		status:     http.StatusNoContent,
	},
	"POST " + api.DestinationsPath + "/test": {
		id:         "test-destination",
		summary:    "Sends a test message, and says how that went",
		parameters: destinationParameter,
		response:   newJSONPayload[action.DestinationTest](),
	},
	"POST " + api.DestinationsPath + "/resume": {
		id:         "resume-destination",
		summary:    "Sends to a paused destination again",
		parameters: destinationParameter,
		status:     http.StatusNoContent,
	},

	"GET /api/v1/keys": {
		id:         "list-keys",
		summary:    "The API keys",
		parameters: rowParameters,
		response:   newRowsPayload[action.KeyRow](),
	},
	"POST /api/v1/keys": {
		id:       "create-key",
		summary:  "Makes a key, which is shown once",
		status:   http.StatusCreated,
		response: newJSONPayload[api.Secret](),
		parameters: []apiParameter{
			nameParameter,
			newQueryParameter("role", "What the key may do.", "ingest", "allowance", "viewer", "admin").markRequired(),
		},
	},
	"DELETE /api/v1/keys": {
		id:         "revoke-key",
		summary:    "Ends a key",
		parameters: []apiParameter{nameParameter},
		status:     http.StatusNoContent,
	},
	"GET /api/v1/users": {
		id:         "list-users",
		summary:    "The users",
		parameters: rowParameters,
		response:   newRowsPayload[action.UserRow](),
	},
	"POST /api/v1/users": {
		id:      "add-user",
		summary: "Adds a viewer or an admin",
		body:    userPayload,
		status:  http.StatusNoContent,
	},
	"PATCH /api/v1/users": {
		id:      "change-user",
		summary: "Sets a user's role or password, and ends their sessions",
		body:    userPayload,
		status:  http.StatusNoContent,
	},
	"DELETE /api/v1/users": {
		id:         "remove-user",
		summary:    "Removes a user",
		parameters: []apiParameter{nameParameter},
		status:     http.StatusNoContent,
	},
	"POST /api/v1/sign-in-links": {
		id:       "create-sign-in-link",
		summary:  "Makes a secret for /sign-in?token=",
		status:   http.StatusCreated,
		response: newJSONPayload[api.Secret](),
	},
	"DELETE /api/v1/sessions": {
		id:      "sign-out-everyone",
		summary: "Ends every browser session and unused link",
		status:  http.StatusNoContent,
	},
	"GET /api/v1/audit": {
		id:         "audit",
		summary:    "Who did what, newest first",
		parameters: rowParameters,
		response:   newRowsPayload[action.AuditRow](),
	},
	"GET /api/v1/backup": {
		id:       "backup",
		summary:  "Everything acknowledged so far, for restore",
		response: newBinaryPayload("", api.TarMediaType),
	},
	"POST /api/v1/verifications": {
		id:       "verify",
		summary:  "Checks every file, and rebuilds derived ones",
		response: newJSONPayload[store.VerificationResult](),
	},
	"POST /api/v1/erasures": {
		id:       "erase",
		summary:  "Removes a customer's identifiers for good, and keeps the totals",
		response: newJSONPayload[app.ErasureResult](),
		parameters: []apiParameter{
			newQueryParameter("customer", "The customer's id. It may be sent as a form instead."),
		},
	},
}
