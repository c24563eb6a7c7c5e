package web

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"tokenmargin/internal/auth"
	"tokenmargin/internal/store"
	"tokenmargin/web/route"
)

// isRouteAllowed specifies the expected authorization independently of the route table. An unlisted route requires
// viewer for GET and admin otherwise.
func isRouteAllowed(role auth.Role, route string) bool {
	isOneOf := func(routes ...string) bool { return slices.Contains(routes, route) }
	switch {
	case role == auth.Admin,
		isOneOf("GET /healthz", "GET /static/*", "GET /sign-in", "POST /sign-in", "GET /sign-in/oidc", "GET /sign-in/oidc/callback"):
		return true
	case isOneOf("POST /api/v1/usage", "POST /v1/traces"):
		return role == auth.Ingest
	case isOneOf("GET /api/v1/customers/:id/allowance"):
		return role == auth.Allowance || role == auth.Viewer
	case isOneOf("GET /api/v1/keys", "GET /api/v1/users", "GET /api/v1/audit", "GET /api/v1/backup", "GET /api/v1/alert-destinations", "GET /import", "GET /settings", "GET /settings/plans/edit"):
		return false
	}
	return role == auth.Viewer &&
		(strings.HasPrefix(route, "GET ") || isOneOf("POST /api/v1/simulations", "POST /lab/run", "POST /lab/edit", "POST /sign-out", "POST /account"))
}

func TestEveryRouteEnforcesItsRole(t *testing.T) {
	server := newTestServer(t)
	server.loadTwoMonths(t)
	clientsByRole := map[auth.Role]testClient{
		"":        server.newAnonymousClient(t),
		"unknown": server.newAnonymousClient(t).withHeader("Authorization", "Bearer tm_wrong"),
	}
	for _, role := range auth.Roles {
		clientsByRole[role] = server.newClientWithRole(t, role)
	}
	routes := server.server.Routes()
	for _, r := range routes {
		if !slices.ContainsFunc(server.server.routes, func(rule route.Route) bool {
			return rule.Method == r.Method && rule.Path == r.Path && rule.Role != ""
		}) {
			t.Errorf("%s %s is served, but has no rule in the route table", r.Method, r.Path)
		}
		route := r.Method + " " + r.Path
		for role, client := range clientsByRole {
			actual := client.sendRequest(strings.NewReplacer(":name", "usage", ":id", "99").Replace(route), "").
				assertHeader("X-Content-Type-Options", "nosniff")
			expected := http.StatusUnauthorized
			if slices.Contains(auth.Roles, role) {
				expected = http.StatusForbidden
			}
			isRejected := actual.status == http.StatusForbidden || actual.header.Get("WWW-Authenticate") != ""
			isAllowed := isRouteAllowed(role, route)
			if isAllowed && (isRejected || actual.status >= 500) ||
				!isAllowed && (actual.status != expected || strings.Contains(actual.body, "acme-large")) {
				t.Errorf("%s answered %d to %q, who may call it: %t", route, actual.status, role, isAllowed)
			}
			if r.Method != http.MethodGet {
				client.withHeader("Sec-Fetch-Site", "cross-site").
					requireStatus(http.StatusForbidden, route, "").
					assertContains("another site")
			}
		}
	}
	t.Logf("%d routes, %d callers", len(routes), len(clientsByRole))
}

func TestDemoRejectsNonLoopbackHosts(t *testing.T) {
	demoServer := New(newTestServer(t).workspace, Options{IsDemo: true})
	for host, expected := range map[string]int{
		"localhost:8080":    200,
		"127.0.0.1:8080":    200,
		"[::1]:8080":        200,
		"rebound.example":   403,
		"localhost.example": 403,
	} {
		recorder := httptest.NewRecorder()
		demoServer.ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "http://"+host+"/account", nil))
		if recorder.Code != expected {
			t.Errorf("%s got %d, expected %d", host, recorder.Code, expected)
		}
	}
}

const firstPassword, secondPassword = "the first password", "the second password"

func TestUserLifecycle(t *testing.T) {
	server := newTestServer(t)
	server.loadTwoMonths(t)
	admin := server.newClientWithRole(t, auth.Admin)
	firstClient := server.newAnonymousClient(t)
	secondClient := server.newAnonymousClient(t)
	admin.submitForm(400, "POST /settings", "do", "add-user", "name", "an n", "role", "ingest", "password", "short").
		assertContains("without spaces", "viewer or an admin", "12 to 1024")
	admin.requireStatus(400, "POST /api/v1/users?name=ann&role=viewer&password=in-the-address", "").
		assertContains("in the address")
	admin.submitForm(
		303,
		"POST /settings",
		"do",
		"add-user",
		"name",
		"Ann",
		"role",
		"viewer",
		"password",
		firstPassword,
	)

	firstClient.submitForm(401, "POST /sign-in", "name", "ann", "password", secondPassword).
		assertContains("do not match")
	firstClient.submitForm(303, "POST /sign-in", "name", "ann", "password", firstPassword, "next", "/plans").
		assertHeader("Location", "/plans")
	for _, externalURL := range []string{
		"//elsewhere.example",
		"https://elsewhere.example",
		`/\elsewhere.example`,
		"/\t/elsewhere.example",
	} {
		secondClient.submitForm(303, "POST /sign-in", "name", "ann", "password", firstPassword, "next", externalURL).
			assertHeader("Location", "/")
	}
	firstClient.requireStatus(403, "GET /settings", "")
	firstClient.submitForm(400, "POST /account", "current", secondPassword, "password", secondPassword, "again", secondPassword).
		assertContains("current password is wrong")
	firstClient.submitForm(400, "POST /account", "current", firstPassword, "password", secondPassword, "again", firstPassword).
		assertContains("differ")
	secondClient.requireStatus(200, "GET /", "")
	firstClient.submitForm(
		303,
		"POST /account",
		"current",
		firstPassword,
		"password",
		secondPassword,
		"again",
		secondPassword,
	)
	firstClient.requireStatus(200, "GET /account", "").assertContains("Signed in as ann")
	secondClient.requireStatus(401, "GET /", "")
	secondClient.submitForm(401, "POST /sign-in", "name", "ann", "password", firstPassword)

	admin.submitForm(204, "PATCH /api/v1/users", "name", "ann", "role", "admin")
	firstClient.requireStatus(401, "GET /", "")
	firstClient.submitForm(303, "POST /sign-in", "name", "ann", "password", secondPassword)
	firstClient.submitForm(303, "POST /imports/undo", "id", "4")
	firstClient.submitForm(200, "POST /settings", "do", "create", "name", "edge-proxy", "role", "ingest")
	firstClient.submitForm(303, "POST /settings", "do", "revoke", "name", "edge-proxy")
	firstClient.requireStatus(200, "GET /imports", "").assertContains("Undone on", "by ann.")
	admin.requireStatus(204, "DELETE /api/v1/users?name=ann", "")
	firstClient.requireStatus(401, "GET /", "")

	admin.requireStatus(200, "GET /api/v1/audit?format=csv", "").
		assertContains(",admin key,user,Added the viewer ann", ",ann,user,Changed their own password", "Set the role of ann to admin",
			",ann,undo,Undid import 4", ",ann,key,Made the ingest key edge-proxy", ",ann,key,Revoked the key edge-proxy", "Removed the user ann", "plans,Import 4: file")
	response := server.newClientWithRole(t, auth.Viewer).
		requireStatus(200, "GET /imports", "")
	if strings.Contains(response.body, "edge-proxy") {
		t.Error("a viewer sees the changes to keys")
	}
}

func TestForwardedHeadersRequireTrustedProxy(t *testing.T) {
	_, loopback, _ := net.ParseCIDR("127.0.0.0/8")
	for name, options := range map[string]Options{
		"direct":         {},
		"behind a proxy": {PublicURL: "https://margins.example", TrustedProxies: []*net.IPNet{loopback}},
	} {
		t.Run(name, func(t *testing.T) {
			server := newUnstartedTestServer(t, options, store.Options{})
			isProxied := options.TrustedProxies != nil
			server.Start()
			client := server.newAnonymousClient(t).withHeader("X-Forwarded-Proto", "https")
			signInResponse := client.submitForm(
				303,
				"POST /sign-in",
				"token",
				must(server.authenticator.CreateSignInLink()),
			)
			cookie := signInResponse.cookies[0]
			if cookie.Secure != isProxied ||
				strings.HasPrefix(cookie.Name, "__Host-") != isProxied ||
				!cookie.HttpOnly ||
				cookie.SameSite != http.SameSiteLaxMode {
				t.Errorf("the cookie is %s", cookie)
			}
			for i := range 20 { // A client can spoof the entries that precede the one appended by the proxy.
				client.withHeader("X-Forwarded-For", fmt.Sprintf("198.51.100.%d, 192.0.2.1", i)).
					submitForm(401, "POST /sign-in", "token", "guess")
			}
			rateLimitedResponse := client.withHeader("X-Forwarded-For", "192.0.2.1").
				submitForm(429, "POST /sign-in", "token", "guess")
			if rateLimitedResponse.header.Get("Retry-After") == "" {
				t.Error("no Retry-After")
			}
			expectedOtherIPStatus := 429
			expectedPublicOriginStatus := 403
			if isProxied {
				expectedOtherIPStatus = 401
				expectedPublicOriginStatus = 401
			}
			client.withHeader("X-Forwarded-For", "192.0.2.2").
				submitForm(expectedOtherIPStatus, "POST /sign-in", "token", "guess")
			server.newAnonymousClient(t).
				withHeader("Origin", "https://margins.example").
				requireStatus(expectedPublicOriginStatus, "POST /sign-out", "")
		})
	}
}
