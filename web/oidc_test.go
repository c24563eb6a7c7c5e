package web

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"

	"tokenmargin/internal/auth"
	"tokenmargin/internal/store"
	"tokenmargin/web/page/account"
)

type idTokenClaims struct {
	Issuer     string `json:"iss"`
	Audience   string `json:"aud"`
	Subject    string `json:"sub"`
	ExpiresAt  int64  `json:"exp"`
	Nonce      string `json:"nonce"`
	Email      string `json:"email,omitempty"`
	IsVerified any    `json:"email_verified,omitempty"`
}

// mockLogin holds the data that mockProvider returns for one authorization code.
type mockLogin struct {
	idTokenClaims
	challenge  string
	signingKey *rsa.PrivateKey
}

// mockProvider is an OpenID Connect provider that redeems each code once, given the correct client secret and PKCE
// verifier.
type mockProvider struct {
	*httptest.Server
	key          *rsa.PrivateKey
	loginsByCode sync.Map
}

func newMockProvider(t *testing.T) *mockProvider {
	provider := &mockProvider{key: must(rsa.GenerateKey(rand.Reader, 2048))}
	mux := http.NewServeMux()
	provider.Server = httptest.NewServer(mux)
	t.Cleanup(provider.Close)
	writeJSON := func(w http.ResponseWriter, fields map[string]any) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(fields)
	}
	mux.Handle("/keys", &oidctest.Server{
		PublicKeys: []oidctest.PublicKey{{PublicKey: provider.key.Public(), KeyID: "1", Algorithm: oidc.RS256}},
	})
	mux.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, map[string]any{
			"issuer":                 provider.URL,
			"authorization_endpoint": provider.URL + "/auth",
			"token_endpoint":         provider.URL + "/token",
			"jwks_uri":               provider.URL + "/keys",
			"userinfo_endpoint":      provider.URL + "/me",
		})
	})
	mux.HandleFunc("/me", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, map[string]any{"sub": "1", "email": "kim@example.com", "email_verified": true})
	})
	mux.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		value, _ := provider.loginsByCode.LoadAndDelete(r.FormValue("code"))
		login, isKnownCode := value.(mockLogin)
		verifierHash := sha256.Sum256([]byte(r.FormValue("code_verifier")))
		_, secret, _ := r.BasicAuth()
		if !isKnownCode || secret != "client-secret" ||
			base64.RawURLEncoding.EncodeToString(verifierHash[:]) != login.challenge {
			http.Error(w, "invalid_grant", http.StatusBadRequest)
			return
		}
		writeJSON(w, map[string]any{
			"access_token": "a",
			"token_type":   "Bearer",
			"id_token": oidctest.SignIDToken(
				login.signingKey,
				"1",
				oidc.RS256,
				string(must(json.Marshal(login.idTokenClaims))),
			),
		})
	})
	return provider
}

// authorizeClient simulates the provider's authorization endpoint and returns the callback route.
func (p *mockProvider) authorizeClient(client testClient, mutateLogin func(*mockLogin)) string {
	authorizationQuery := must(
		url.Parse(
			client.requireStatus(303, "GET /sign-in/oidc?next=%2Fplans%3Ffrom%3D2026-03", "").header.Get("Location"),
		),
	).Query()
	if authorizationQuery.Get("code_challenge_method") != "S256" || authorizationQuery.Get("nonce") == "" ||
		authorizationQuery.Get("redirect_uri") != "http://margins.example/sign-in/oidc/callback" {
		client.Errorf("the provider was asked for %v", authorizationQuery)
	}
	login := mockLogin{
		idTokenClaims{
			Issuer:     p.URL,
			Audience:   "margins",
			Subject:    "1",
			ExpiresAt:  time.Now().Add(time.Hour).Unix(),
			Nonce:      authorizationQuery.Get("nonce"),
			Email:      "Kim@example.com",
			IsVerified: true,
		},
		authorizationQuery.Get("code_challenge"),
		p.key,
	}
	code := rand.Text()
	mutateLogin(&login)
	p.loginsByCode.Store(code, login)
	return "GET /sign-in/oidc/callback?" + url.Values{
		"code":  {code},
		"state": {authorizationQuery.Get("state")},
	}.Encode()
}

func TestOpenIDConnectSignIn(t *testing.T) {
	provider := newMockProvider(t)
	server := newUnstartedTestServer(t, Options{Provider: auth.NewProvider(auth.ProviderConfig{
		Issuer:       provider.URL,
		ClientID:     "margins",
		ClientSecret: "client-secret",
		RedirectURL:  "http://margins.example" + account.CallbackPath,
	})}, store.Options{})
	server.Start()
	server.newClientWithRole(t, auth.Admin).
		submitForm(204, "POST /api/v1/users", "name", "kim@example.com", "role", "viewer")
	noMutation := func(*mockLogin) {}

	userClient := server.newAnonymousClient(t)
	userClient.requireStatus(401, "GET /", "").assertContains("Continue with 127.0.0.1")
	callbackRoute := provider.authorizeClient(userClient, noMutation)
	otherClient := server.newAnonymousClient(t) // A callback URL is valid only for the client that started the sign-in.
	otherClient.requireStatus(401, callbackRoute, "").assertContains("did not begin in this browser")
	provider.authorizeClient(otherClient, noMutation)
	otherClient.requireStatus(401, callbackRoute, "").assertContains("did not begin in this browser")
	userClient.requireStatus(303, callbackRoute, "").assertHeader("Location", "/plans?from=2026-03")
	userClient.requireStatus(200, "GET /account", "").assertContains("kim@example.com, with the viewer role")
	userClient.requireStatus(401, callbackRoute, "")
	userClient.submitForm(400, "POST /account", "password", firstPassword, "again", firstPassword).
		assertContains("no password")
	otherClient.submitForm(401, "POST /sign-in", "name", "kim@example.com", "password", "")

	for name, c := range map[string]struct {
		status      int
		mutateLogin func(*mockLogin)
	}{
		"verified, said as text": {303, func(login *mockLogin) { login.IsVerified = "true" }},
		"email in the user info": {303, func(login *mockLogin) { login.Email = "" }},
		"user info of someone else": {502, func(login *mockLogin) {
			login.Email = ""
			login.Subject = "2"
		}},
		"not verified":            {401, func(login *mockLogin) { login.IsVerified = false }},
		"not said to be verified": {401, func(login *mockLogin) { login.IsVerified = nil }},
		"not added":               {401, func(login *mockLogin) { login.Email = "lee@example.com" }},
		"a Kelvin sign for the k": {401, func(login *mockLogin) { login.Email = "\u212aim@example.com" }},
		"another nonce":           {502, func(login *mockLogin) { login.Nonce = "other" }},
		"another PKCE challenge":  {502, func(login *mockLogin) { login.challenge = "other" }},
		"another audience":        {502, func(login *mockLogin) { login.Audience = "other" }},
		"another issuer":          {502, func(login *mockLogin) { login.Issuer += "/other" }},
		"expired":                 {502, func(login *mockLogin) { login.ExpiresAt -= 7200 }},
		"another signer": {
			502,
			func(login *mockLogin) { login.signingKey = must(rsa.GenerateKey(rand.Reader, 2048)) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			browser := server.newAnonymousClient(t)
			browser.requireStatus(c.status, provider.authorizeClient(browser, c.mutateLogin), "")
			if isSignedIn := browser.sendRequest("GET /", "").status == http.StatusOK; isSignedIn != (c.status == 303) {
				t.Errorf("signed in: %t", isSignedIn)
			}
		})
	}
}
