package web

import (
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"tokenmargin/analytics/registry"
	"tokenmargin/internal/auth"
	"tokenmargin/web/api/openapi"
	"tokenmargin/web/route"
)

// forbidAdditionalProperties sets additionalProperties to false on each object schema that leaves it unset. The
// published document allows unknown keys for forward compatibility.
func forbidAdditionalProperties(node any) {
	switch node := node.(type) {
	case map[string]any:
		if node["type"] == "object" && node["additionalProperties"] == nil {
			node["additionalProperties"] = false
		}
		for _, child := range node {
			forbidAdditionalProperties(child)
		}
	case []any:
		for _, child := range node {
			forbidAdditionalProperties(child)
		}
	}
}

func TestOpenAPIListsReportGroupings(t *testing.T) {
	server := newTestServer(t)
	server.loadTwoMonths(t)
	client := server.newClientWithRole(t, auth.Admin)
	var doc openapi.Document
	if err := json.Unmarshal([]byte(client.requireStatus(200, "GET /api/v1/openapi.json", "").body), &doc); err != nil {
		t.Fatal(err)
	}
	groupingsByReport := map[string]string{}
	for _, name := range registry.ListNames() {
		path := "/api/v1/reports/" + name
		for _, parameter := range doc.Paths[path]["get"].Parameters {
			if parameter.Name != "by" {
				continue
			}
			for _, candidateSchema := range append(parameter.Schema.AnyOf, parameter.Schema) {
				groupingsByReport[name] += strings.Join(candidateSchema.Enum, " ") + candidateSchema.Pattern
				for _, groupBy := range candidateSchema.Enum {
					client.requireStatus(200, "GET "+path+"?by="+groupBy, "")
				}
			}
			if groupingsByReport[name] == "" {
				t.Errorf("%s offers by with no values", name)
			}
		}
	}
	for name, expected := range map[string]string{
		"overview": "",
		"levers":   "",
		"plans":    "plan month",
		"usage":    "model customer feature tier day month provider plan source^tag:.+",
	} {
		if groupingsByReport[name] != expected {
			t.Errorf("%s goes by %q, expected %q", name, groupingsByReport[name], expected)
		}
	}
}

func TestResponsesMatchOpenAPIDocument(t *testing.T) {
	server := newTestServer(t)
	server.loadTwoMonths(t)
	client := server.newClientWithRole(t, auth.Admin)
	documentJSON := client.requireStatus(200, "GET /api/v1/openapi.json", "").body
	var doc struct {
		Paths map[string]map[string]struct {
			Parameters []struct{ Name string }
			Responses  map[string]struct{ Content map[string]struct{} }
		}
	}
	if err := json.Unmarshal([]byte(documentJSON), &doc); err != nil {
		t.Fatal(err)
	}
	for _, r := range server.server.Routes() {
		path := strings.NewReplacer(":name", "usage", ":id", "{id}").Replace(r.Path)
		if _, found := doc.Paths[path][strings.ToLower(r.Method)]; !found && route.IsAPIPath(r.Path) {
			t.Errorf("%s %s is not in the document", r.Method, r.Path)
		}
	}
	documentTree := must(jsonschema.UnmarshalJSON(strings.NewReader(documentJSON)))
	compiler := jsonschema.NewCompiler()
	forbidAdditionalProperties(documentTree)
	compiler.AssertFormat()
	if err := compiler.AddResource("mem:///openapi.json", documentTree); err != nil {
		t.Fatal(err)
	}

	coveredOperations := map[string]bool{}
	assertMatchesSpec := func(status int, route, body string) {
		t.Helper()
		sender := client
		if strings.HasPrefix(body, "name=") {
			sender = client.withHeader("Content-Type", "application/x-www-form-urlencoded")
		} else if body != "" {
			sender = client.withHeader("Content-Type", "application/json")
		}
		actual := sender.requireStatus(status, route, body)
		method, rawURL, _ := strings.Cut(route, " ")
		target := must(url.Parse(rawURL))
		method = strings.ToLower(method)
		path := regexp.MustCompile(`/\d+\b`).ReplaceAllString(target.Path, "/{id}")
		code := fmt.Sprint(status)
		operationSpec := doc.Paths[path][method]
		for name := range target.Query() {
			if !strings.Contains(fmt.Sprint(operationSpec.Parameters), "{"+name+"}") {
				t.Errorf("%s: the parameter %s is not described", route, name)
			}
		}
		if status < 300 {
			coveredOperations[method+" "+path] = true
		} else if _, hasStatusSpec := operationSpec.Responses[code]; !hasStatusSpec {
			code = "default"
		}
		response, isDocumented := operationSpec.Responses[code]
		mediaType, _, _ := mime.ParseMediaType(actual.header.Get("Content-Type"))
		_, hasMediaType := response.Content[mediaType]
		if !isDocumented ||
			!hasMediaType && status != http.StatusNoContent {
			t.Errorf("%s: %d with %q is not described", route, status, mediaType)
		} else if mediaType == "application/json" {
			pointer := fmt.Sprintf(
				"#/paths/%s/%s/responses/%s/content/application~1json/schema",
				url.PathEscape(strings.ReplaceAll(path, "/", "~1")),
				method,
				code,
			)
			err := must(
				compiler.Compile("mem:///openapi.json" + pointer),
			).Validate(must(jsonschema.UnmarshalJSON(strings.NewReader(actual.body))))
			if err != nil {
				t.Errorf("%s: %v", route, err)
			}
		}
	}

	invalidRecord := strings.Replace(sampleRecordJSON, ":100}", `:"many"}`, 1)
	assertMatchesSpec(
		200,
		"POST /api/v1/usage",
		sampleRecordJSON+invalidRecord+`{"timestamp":"2026-03-05","model":"unpriced","input_tokens":1,"output_tokens":1}`,
	)
	assertMatchesSpec(400, "POST /api/v1/usage", invalidRecord)
	assertMatchesSpec(400, "POST /api/v1/usage?date_order=ymd", sampleRecordJSON)
	assertMatchesSpec(
		200,
		"POST /v1/traces",
		`{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"01","spanId":"02","startTimeUnixNano":"1772618400000000000","attributes":[
		{"key":"gen_ai.request.model","value":{"stringValue":"m"}},{"key":"gen_ai.usage.input_tokens","value":{"intValue":"-1"}}]}]}]}]}`,
	)
	assertMatchesSpec(200, "POST /api/v1/imports?dry_run=true", strings.Replace(sampleRecordJSON, "01", "02", 1))
	assertMatchesSpec(
		200,
		"POST /api/v1/imports?name=plans.yaml",
		"plans:\n  - {name: pro, monthly_fee: 20}\n  - {name: free, default: true}\n",
	)
	assertMatchesSpec(422, "POST /api/v1/imports", invalidRecord)
	for _, report := range []string{
		"overview", "overview?from=2026-04", "usage?by=day&sort=-cost&limit=2&offset=1", "usage?format=csv", "usage?format=xlsx", "usage?format=table", "customers", "customers?search=nobody",
		"customer?customer=light", "plans", "plans?by=month", "cache", "free-tier", "charges", "request?id=request-0000000000000001", "health",
	} {
		assertMatchesSpec(200, "GET /api/v1/reports/"+report, "")
	}
	for _, report := range registry.ListNames() {
		if report != "customer" && report != "request" {
			assertMatchesSpec(200, "GET /api/v1/reports/"+report, "")
		}
	}
	assertMatchesSpec(400, "GET /api/v1/reports/plans?plan=absent", "")
	assertMatchesSpec(
		200,
		"POST /api/v1/simulations",
		`{"plans":[{"name":"pro","monthly_fee":25,"limit":{"meter":"cost","at":15,"action":"block"}}]}`,
	)
	for _, source := range []string{"a", "b"} { // Two sources log the same three calls.
		for output := range 3 {
			assertMatchesSpec(
				200,
				"POST /api/v1/usage",
				fmt.Sprintf(
					`{"source":%q,"timestamp":"2026-03-04T10:00:00Z","model":"m","input_tokens":7,"output_tokens":%d}`,
					source,
					output,
				),
			)
		}
	}
	assertMatchesSpec(204, "POST /api/v1/source-overlaps?first=a&second=b&count=both", "")
	assertMatchesSpec(200, "POST /api/v1/deletions?source=a&from=2026-03&to=2026-03&dry_run=true", "")
	assertMatchesSpec(
		422,
		"POST /api/v1/imports?set=billed_cost=1",
		`{"source":"c","timestamp":"2026-03-04T10:00:05Z","model":"m","input_tokens":7,"output_tokens":1}`,
	)
	for _, route := range []string{
		"GET /healthz", "GET /metrics", "GET /api/v1/openapi.json", "GET /api/v1/simulations", "GET /api/v1/optimum?plan=pro&margin=0.3&affected=0.5", "GET /api/v1/optimum?plan=pro&format=yaml",
		"DELETE /api/v1/imports/5", "GET /api/v1/imports", "GET /api/v1/export", "GET /api/v1/backup", "POST /api/v1/verifications", "POST /api/v1/erasures?customer=light", "GET /api/v1/audit",
	} {
		assertMatchesSpec(200, route, "")
	}
	assertMatchesSpec(201, "POST /api/v1/closings?month=2026-03", "")
	assertMatchesSpec(200, "GET /api/v1/months", "")
	assertMatchesSpec(200, "GET /api/v1/pack?month=2026-03", "")
	assertMatchesSpec(204, "DELETE /api/v1/closings?month=2026-03", "")
	assertMatchesSpec(200, "GET /api/v1/sums/terms?from=2026-01", "")
	assertMatchesSpec(
		200,
		`POST /api/v1/sums?table=a.b.c&to=2026-01&cuts={}`,
		`{"timestamp":"2026-01-05","model":"m","requests":2,"input_tokens":1,"output_tokens":1}`,
	)
	assertMatchesSpec(
		201,
		"POST /api/v1/adoptions?effective_from=2026-06-01",
		`{"plans":[{"name":"free","usage":[{"meter":"tokens","included":5}],"limit":{"meter":"cost","at":15},"guards":{"requests_per_day":9}}]}`,
	)
	assertMatchesSpec(200, "GET /api/v1/customers/7/allowance?model=m&feature=f&warn_at=0.5", "")
	receiver := httptest.NewServer(http.NotFoundHandler())
	defer receiver.Close()
	assertMatchesSpec(201, "POST /api/v1/alert-rules?kind=budget&threshold=0.01&plan=pro", "")
	assertMatchesSpec(201, "POST /api/v1/alert-destinations", "name=hook&url="+receiver.URL)
	for _, route := range []string{
		"GET /api/v1/alerts?state=all",
		"GET /api/v1/alert-rules",
		"POST /api/v1/alert-destinations/test?name=hook",
		"GET /api/v1/alert-destinations",
	} {
		assertMatchesSpec(200, route, "")
	}
	for _, route := range []string{
		"PATCH /api/v1/alert-rules?id=cost_spike&threshold=3&on=false", "DELETE /api/v1/alert-rules?id=budget_1",
		"POST /api/v1/alert-destinations/resume?name=hook", "DELETE /api/v1/alert-destinations?name=hook",
	} {
		assertMatchesSpec(204, route, "")
	}
	assertMatchesSpec(201, "POST /api/v1/keys?name=k&role=viewer", "")
	assertMatchesSpec(201, "POST /api/v1/sign-in-links", "")
	assertMatchesSpec(204, "POST /api/v1/users", "name=kim%40example.com&role=viewer")
	assertMatchesSpec(204, "PATCH /api/v1/users", "name=kim%40example.com&role=admin")
	assertMatchesSpec(200, "GET /api/v1/keys", "")
	assertMatchesSpec(200, "GET /api/v1/users", "")
	for _, route := range []string{
		"DELETE /api/v1/keys?name=k",
		"DELETE /api/v1/users?name=kim%40example.com",
		"DELETE /api/v1/sessions",
		"POST /api/v1/time-zone?name=UTC",
		"POST /api/v1/currency?code=USD",
	} {
		assertMatchesSpec(204, route, "")
	}
	for path, methods := range doc.Paths {
		for method := range methods {
			if !coveredOperations[method+" "+path] {
				t.Errorf("no answer of %s %s was checked", method, path)
			}
		}
	}
	t.Logf("%d operations", len(coveredOperations))
}
