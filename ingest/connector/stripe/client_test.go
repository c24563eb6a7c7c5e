package stripe

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"
)

func TestGetObjectRetriesOnlyTransientErrors(t *testing.T) {
	for _, testCase := range []struct {
		name                    string
		status                  int
		headerName, headerValue string
		expectedRequestCount    int64
		minDelay                time.Duration
	}{
		{name: "server error", status: 500, expectedRequestCount: 2, minDelay: initialBackoff / 2},
		{name: "client error", status: 400, expectedRequestCount: 1},
		{
			name:                 "Retry-After sets the delay",
			status:               429,
			headerName:           "Retry-After",
			headerValue:          "1",
			expectedRequestCount: 2,
			minDelay:             time.Second,
		},
		{
			name:                 "Stripe-Should-Retry overrides the status",
			status:               500,
			headerName:           "Stripe-Should-Retry",
			headerValue:          "false",
			expectedRequestCount: 1,
		},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			t.Parallel()
			var requestCount atomic.Int64
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if requestCount.Add(1) > 1 {
					fmt.Fprint(w, `{"id":"cus_1"}`)
					return
				}
				if testCase.headerName != "" {
					w.Header().Set(testCase.headerName, testCase.headerValue)
				}
				w.WriteHeader(testCase.status)
				fmt.Fprint(w, `{"error":{"type":"api_error","message":"failed"}}`)
			}))
			defer server.Close()

			startTime := time.Now()
			_, err := NewClient("rk_test_1", server.URL).getObject(t.Context(), "/v1/customers/cus_1", nil)
			if actual := requestCount.Load(); actual != testCase.expectedRequestCount {
				t.Errorf("%d requests, expected %d", actual, testCase.expectedRequestCount)
			}
			if isErrorExpected := testCase.expectedRequestCount == 1; (err != nil) != isErrorExpected {
				t.Errorf("error is %v, expected an error: %t", err, isErrorExpected)
			}
			if delay := time.Since(startTime); delay < testCase.minDelay {
				t.Errorf("retried after %s, expected at least %s", delay, testCase.minDelay)
			}
		})
	}
}
