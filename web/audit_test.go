package web

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"tokenmargin/analytics/alert"
	"tokenmargin/internal/auth"
	"tokenmargin/internal/store"
	"tokenmargin/web/api"
)

// auditedChange is a test case: a request, the manifest kind that it modifies and the expected prefix of its audit
// summary.
type auditedChange struct {
	route, form   string
	manifestKind  string
	summaryPrefix string
	// listingPath is an endpoint that reflects the change from the server's in-memory state, or empty if there is
	// none.
	listingPath string
	setUp       func(*testServer, testClient) testClient
}

func listAuditedChanges() []auditedChange {
	const destinationForm = "name=ops&format=webhook&url=https://hooks.example/ops" // No request is sent to this URL.
	newRequestSetUp := func(status int, route, form string) func(*testServer, testClient) testClient {
		return func(_ *testServer, admin testClient) testClient {
			admin.withHeader("Content-Type", "application/x-www-form-urlencoded").requireStatus(status, route, form)
			return admin
		}
	}
	addUser := newRequestSetUp(
		204,
		"POST /api/v1/users",
		"name=ann&role=viewer&password="+url.QueryEscape(firstPassword),
	)
	addDestination := newRequestSetUp(201, "POST "+api.DestinationsPath, destinationForm)
	loadMonths := func(server *testServer, admin testClient) testClient {
		server.loadTwoMonths(admin.T)
		return admin
	}
	return []auditedChange{
		{
			route:         "POST /api/v1/users",
			form:          "name=kim@example.com&role=admin",
			manifestKind:  "user",
			summaryPrefix: "Added the admin",
			listingPath:   "/api/v1/users",
		},
		{
			route:         "PATCH /api/v1/users",
			form:          "name=ann&role=admin",
			manifestKind:  "user",
			summaryPrefix: "Set the role",
			listingPath:   "/api/v1/users",
			setUp:         addUser,
		},
		{
			route:         "DELETE /api/v1/users?name=ann",
			manifestKind:  "user",
			summaryPrefix: "Removed the user",
			listingPath:   "/api/v1/users",
			setUp:         addUser,
		},
		{
			route: "POST /account", manifestKind: "user", summaryPrefix: "Changed their own password",
			form: url.Values{
				"current":  {firstPassword},
				"password": {secondPassword},
				"again":    {secondPassword},
			}.Encode(),
			setUp: func(server *testServer, admin testClient) testClient {
				addUser(server, admin)
				userClient := server.newAnonymousClient(admin.T)
				userClient.submitForm(303, "POST /sign-in", "name", "ann", "password", firstPassword)
				return userClient
			},
		},
		{
			route:         "POST /api/v1/keys",
			form:          "name=edge&role=ingest",
			manifestKind:  "grant",
			summaryPrefix: "Made the ingest key",
			listingPath:   "/api/v1/keys",
		},
		{
			route:         "DELETE /api/v1/keys?name=edge",
			manifestKind:  "grant",
			summaryPrefix: "Revoked the key",
			listingPath:   "/api/v1/keys",
			setUp:         newRequestSetUp(201, "POST /api/v1/keys", "name=edge&role=ingest"),
		},
		{route: "POST /api/v1/sign-in-links", manifestKind: "grant", summaryPrefix: "Made a sign-in link"},
		{
			route: "DELETE /api/v1/sessions", manifestKind: "grant", summaryPrefix: "Signed everyone out",
			setUp: func(server *testServer, admin testClient) testClient {
				must(server.authenticator.CreateSignInLink())
				must(server.authenticator.CreateSignInLink())
				return admin
			},
		},
		{
			route:         "POST " + api.RulesPath,
			form:          "threshold=60%25&kind=" + string(alert.PlanMargin),
			manifestKind:  "alerts",
			summaryPrefix: "Added the alert rule",
		},
		{
			route:         "PATCH " + api.RulesPath,
			form:          "id=cost_spike&on=false",
			manifestKind:  "alerts",
			summaryPrefix: "Changed the alert rule",
		},
		{
			route:         "POST " + api.DestinationsPath,
			form:          destinationForm,
			manifestKind:  "alerts",
			summaryPrefix: "Added the webhook destination",
		},
		{
			route:         "DELETE " + api.DestinationsPath + "?name=ops",
			manifestKind:  "alerts",
			summaryPrefix: "Removed the destination",
			setUp:         addDestination,
		},
		{
			route:         "POST /api/v1/closings?month=2026-03",
			manifestKind:  "closed",
			summaryPrefix: "Closed 2026-03",
			listingPath:   "/api/v1/months",
			setUp:         loadMonths,
		},
		{
			route:         "DELETE /api/v1/closings?month=2026-03",
			manifestKind:  "closed",
			summaryPrefix: "Reopened 2026-03",
			listingPath:   "/api/v1/months",
			setUp: func(server *testServer, admin testClient) testClient {
				loadMonths(server, admin).requireStatus(201, "POST /api/v1/closings?month=2026-03", "")
				return admin
			},
		},
		{
			route:         "DELETE /api/v1/imports/4",
			manifestKind:  "import",
			summaryPrefix: "Undid import 4",
			listingPath:   "/api/v1/reports/plans",
			setUp:         loadMonths,
		},
		{
			route:         "DELETE /api/v1/imports/1",
			manifestKind:  "import",
			summaryPrefix: "Undid import 1",
			listingPath:   "/api/v1/reports/usage",
			setUp: func(server *testServer, admin testClient) testClient {
				server.importFiles(admin.T, sampleRecordJSON)
				return admin
			},
		},
	}
}

func TestChangeAndAuditEventCommitAtomically(t *testing.T) {
	for _, change := range listAuditedChanges() {
		t.Run(change.summaryPrefix, func(t *testing.T) {
			faultIndex := int64(1)
			for checkAuditUnderFault(t, change, faultIndex) {
				faultIndex++
			}
			if faultIndex < 3 { // Expect at least two faults: one before and one after the commit point.
				t.Errorf("only %d faults were injected", faultIndex-1)
			}
		})
	}
}

// checkAuditUnderFault injects an error into the request's write operation number faultIndex, and reports whether the
// request reached that operation.
func checkAuditUnderFault(t *testing.T, change auditedChange, faultIndex int64) (isInjected bool) {
	t.Run(fmt.Sprint("fault ", faultIndex), func(t *testing.T) {
		var remainingOperations atomic.Int64
		server := newUnstartedTestServer(t, Options{}, store.Options{BeforeWrite: func(string, string) error {
			if remainingOperations.Add(-1) == 0 {
				return syscall.EIO
			}
			return nil
		}})
		server.Start()
		admin := server.newClientWithRole(t, auth.Admin)
		sender := admin
		if change.setUp != nil {
			sender = change.setUp(server, admin)
		}
		readManifest := func() string {
			return fmt.Sprintf(
				"%s",
				must(server.workspace.Store.ListValues[json.RawMessage](t.Context(), change.manifestKind)),
			)
		}
		readListing := func() string {
			if change.listingPath == "" {
				return readManifest()
			}
			return admin.requireStatus(200, "GET "+change.listingPath+"?format=csv", "").body
		}
		manifestBefore := readManifest()
		listingBefore := readListing()

		remainingOperations.Store(faultIndex)
		response := sender.withHeader("Content-Type", "application/x-www-form-urlencoded").
			sendRequest(change.route, change.form)
		isInjected = remainingOperations.Swap(0) <= 0

		isStored := readManifest() != manifestBefore
		isListed := readListing() != listingBefore
		isAudited := false
		for _, event := range must(server.workspace.Store.ListEvents(t.Context())) {
			isAudited = isAudited || strings.HasPrefix(event.Summary, change.summaryPrefix)
		}
		if isStored != isAudited || isStored != isListed {
			t.Errorf(
				"status %d: stored=%t listed=%t audited=%t; expected all equal",
				response.status,
				isStored,
				isListed,
				isAudited,
			)
		}
		if !isStored && (response.status < 500 || !isInjected) {
			t.Errorf("status %d with injected=%t stored nothing: %s", response.status, isInjected, response.body)
		}
	})
	return isInjected
}
