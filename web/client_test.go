package web

import (
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"tokenmargin/internal/auth"
)

// testClient is an HTTP client with its own cookie jar. It does not follow redirects.
type testClient struct {
	*testing.T
	server     *testServer
	httpClient *http.Client
	headers    []string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s *testServer) newAnonymousClient(t *testing.T) testClient {
	return testClient{T: t, server: s, httpClient: &http.Client{
		Transport: s.Client().Transport, Jar: must(cookiejar.New(nil)),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, headers: nil}
}

func (s *testServer) newClientWithRole(t *testing.T, role auth.Role) testClient {
	return s.newAnonymousClient(t).
		withHeader("Authorization", "Bearer "+must(s.authenticator.CreateKey(string(role)+" key", role)))
}

func (c testClient) withHeader(header, value string) testClient {
	c.headers = append(slices.Clip(c.headers), header, value)
	return c
}

type testResponse struct {
	t       *testing.T
	status  int
	header  http.Header
	cookies []*http.Cookie
	body    string
}

func (c testClient) sendRequest(route, body string) testResponse {
	method, path, _ := strings.Cut(route, " ")
	request := must(http.NewRequestWithContext(c.Context(), method, c.server.URL+path, strings.NewReader(body)))
	for pair := range slices.Chunk(c.headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := c.httpClient.Do(request)
	if err != nil {
		c.Errorf("%s: %v", route, err)
		return testResponse{t: c.T}
	}
	defer response.Body.Close()
	return testResponse{
		t:       c.T,
		status:  response.StatusCode,
		header:  response.Header,
		cookies: response.Cookies(),
		body:    string(must(io.ReadAll(response.Body))),
	}
}

func (c testClient) requireStatus(expectedStatus int, route, body string) testResponse {
	c.Helper()
	response := c.sendRequest(route, body)
	if response.status != expectedStatus {
		c.Fatalf("%s: status = %d, expected %d: %.3000s", route, response.status, expectedStatus, response.body)
	}
	return response
}

// submitForm sends fields, alternating names and values, as a URL-encoded form and requires expectedStatus.
func (c testClient) submitForm(expectedStatus int, route string, fields ...string) testResponse {
	c.Helper()
	form := url.Values{}
	for pair := range slices.Chunk(fields, 2) {
		form.Add(pair[0], pair[1])
	}
	return c.withHeader("Content-Type", "application/x-www-form-urlencoded").
		requireStatus(expectedStatus, route, form.Encode())
}

func (r testResponse) assertContains(substrings ...string) {
	r.t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(r.body, substring) {
			r.t.Errorf("the answer does not say %q: %.3000s", substring, r.body)
		}
	}
}

func (r testResponse) assertHeader(header, expected string) testResponse {
	r.t.Helper()
	if actual := r.header.Get(header); actual != expected {
		r.t.Errorf("%s is %q, expected %q", header, actual, expected)
	}
	return r
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > testTimeout {
			t.Fatal("never true:", description)
		}
	}
}

const sampleRecordJSON = `{"id":"request-0000000000000001","timestamp":"2026-03-04T10:00:00Z","customer_id":"light","model":"acme-large","input_tokens":1000,"output_tokens":100}` + "\n"
