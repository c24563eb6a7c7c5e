package stripe

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"tokenmargin/ingest/value"

	"github.com/cenkalti/backoff/v7"
	"github.com/stripe/stripe-go/v87"
)

const (
	// maxAttempts gives a total backoff of about 30 seconds per request.
	maxAttempts    = 7
	initialBackoff = 500 * time.Millisecond
	maxRetryAfter  = time.Minute
	pageSize       = "100"
)

// Client reads one Stripe account.
type Client struct {
	backend stripe.RawRequestBackend
	apiKey  string
}

// NewClient returns a Client for apiKey. If apiURL is empty, it uses Stripe's default URL.
func NewClient(apiKey, apiURL string) *Client {
	config := &stripe.BackendConfig{
		EnableTelemetry: new(false), LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
		// The library's retries do not cover rate limits or Stripe server errors, and cannot be canceled.
		MaxNetworkRetries: new(int64(0)),
		HTTPClient: &http.Client{
			Timeout:       80 * time.Second,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	if apiURL != "" {
		config.URL = &apiURL
	}
	return &Client{
		backend: stripe.GetBackendWithConfig(stripe.APIBackend, config).(stripe.RawRequestBackend),
		apiKey:  apiKey,
	}
}

// userAgentHeaders replaces the library's headers, which describe the host environment even with telemetry disabled.
var userAgentHeaders = http.Header{
	"User-Agent":                 {"Stripe/v1 GoBindings/" + stripe.ClientVersion + " tokenmargin"},
	"X-Stripe-Client-User-Agent": {`{"lang":"go"}`},
}

// getObject requests path, retrying transient failures with exponential backoff.
func (c *Client) getObject(ctx context.Context, path string, query url.Values) (rawObject, error) {
	params := &stripe.RawParams{Context: ctx, Headers: userAgentHeaders}
	policy := &backoff.ExponentialBackOff{
		InitialInterval: initialBackoff,
		Multiplier:      2,
		// Jitter prevents concurrent rate-limited requests from retrying simultaneously.
		RandomizationFactor: 0.25,
	}
	sendRequest := func() (*stripe.APIResponse, error) {
		response, err := c.backend.RawRequest(http.MethodGet, path+"?"+query.Encode(), c.apiKey, "", params)
		return response, applyRetryPolicy(err)
	}
	response, err := backoff.Retry(ctx, sendRequest, backoff.WithBackOff(policy), backoff.WithMaxTries(maxAttempts))
	if ctx.Err() != nil {
		return rawObject{}, ctx.Err()
	}
	if err != nil {
		return rawObject{}, c.translateError(path, backoff.LastError(err))
	}
	if !value.IsValidJSON(value.ViewAsString(response.RawJSON)) {
		return rawObject{}, fmt.Errorf(
			"the response to %s is not JSON (status %d); check the API URL and any proxy",
			path,
			response.StatusCode,
		)
	}
	return parseRawObject(value.ViewAsString(response.RawJSON)), nil
}

// applyRetryPolicy wraps a Stripe API error to tell backoff.Retry whether and when to retry. Network errors are retried.
func applyRetryPolicy(err error) error {
	apiError, ok := errors.AsType[*stripe.Error](err)
	if !ok {
		return err
	}
	status := apiError.HTTPStatusCode
	header := apiError.LastResponse.Header
	shouldRetry, parseErr := strconv.ParseBool(header.Get("Stripe-Should-Retry"))
	if parseErr != nil {
		shouldRetry = status == http.StatusConflict || status >= http.StatusInternalServerError
	}
	if !shouldRetry && status != http.StatusTooManyRequests {
		return backoff.Permanent(err)
	}
	if seconds, parseErr := strconv.ParseUint(header.Get("Retry-After"), 10, 16); parseErr == nil && seconds > 0 {
		return backoff.RetryAfter(min(time.Duration(seconds)*time.Second, maxRetryAfter), err)
	}
	return err
}

// Stripe's error messages contain part of the API key and the names of missing permissions.
var (
	keyPattern        = regexp.MustCompile(`\b[rs]k_(live|test)_[\w*]*`)
	permissionPattern = regexp.MustCompile(`\brak_\w+`)
)

var (
	errNotFound  = errors.New("the Stripe object does not exist") //nolint:staticcheck // It begins with a name.
	errForbidden = errors.New("the key may not read")
)

func (c *Client) translateError(path string, err error) error {
	redactKey := func(text string) string {
		return keyPattern.ReplaceAllString(strings.ReplaceAll(text, c.apiKey, "…"), "…")
	}
	apiError, ok := errors.AsType[*stripe.Error](err)
	switch {
	case !ok:
		return fmt.Errorf(
			"no answer from Stripe for %s after %d attempts: %.300s",
			path,
			maxAttempts,
			redactKey(err.Error()),
		)
	case apiError.HTTPStatusCode == http.StatusUnauthorized:
		return errors.New("the key is not one that Stripe accepts; it may have expired or been copied in part")
	case apiError.HTTPStatusCode == http.StatusForbidden:
		if missingPermissions := permissionPattern.FindAllString(apiError.Msg, -1); missingPermissions != nil {
			return fmt.Errorf(
				"%w %s; edit it in Stripe's dashboard and grant %s",
				errForbidden,
				path,
				strings.Join(missingPermissions, " and "),
			)
		}
		return fmt.Errorf("%w %s; Stripe's error message: %s", errForbidden, path, redactKey(apiError.Msg))
	case apiError.Code == stripe.ErrorCodeResourceMissing:
		return fmt.Errorf("%w: %s", errNotFound, path)
	}
	return fmt.Errorf("status %d from Stripe for %s: %s", apiError.HTTPStatusCode, path, redactKey(apiError.Msg))
}

// visitList calls visit for each object of the paginated list at path.
func (c *Client) visitList(ctx context.Context, path string, query url.Values, visit func(rawObject) error) error {
	query = withParameter(query, "limit", pageSize)
	for cursor := ""; ; {
		if cursor != "" {
			query.Set("starting_after", cursor)
		}
		page, err := c.getObject(ctx, path, query)
		if err != nil {
			return err
		}
		data := page.GetValue("data")
		if !data.IsArray() {
			return fmt.Errorf("the response to %s is not a Stripe list; check the API URL", path)
		}
		for item := range data.IterateItems {
			object := parseRawObject(item.Text)
			if err := visit(object); err != nil {
				return err
			}
			cursor = getString(object.Object, "id")
		}
		if !page.GetValue("has_more").IsTrue() {
			return nil
		} else if cursor == query.Get("starting_after") {
			return fmt.Errorf("the list %s has has_more=true, but its pagination cursor did not advance", path)
		}
	}
}

// withParameter returns a copy of query with name set to value, unless query already has name.
func withParameter(query url.Values, name, value string) url.Values {
	extendedQuery := url.Values{name: {value}}
	maps.Copy(extendedQuery, query)
	return extendedQuery
}
