package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"syscall"
	"time"
)

const sendTimeout = 15 * time.Second

// Sender delivers messages. The zero value connects only to public addresses.
type Sender struct {
	AllowedNetworks AllowedNetworks
	// BaseURL is the scheme and host of the links in messages.
	BaseURL string
}

// Failure describes a delivery attempt that did not receive a 2xx response.
type Failure struct {
	// Reason contains no part of the URL or the response body.
	Reason string
	// RetryAfter is the delay from the Retry-After header. IsGone is true for HTTP 410, after which no more messages
	// should be sent.
	RetryAfter time.Duration
	IsGone     bool
}

// SendMessage makes one delivery attempt and returns nil on a 2xx response.
func (s Sender) SendMessage(ctx context.Context, endpoint Endpoint, message *Message, now time.Time) *Failure {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	body, err := message.encodeBody(endpoint.Format)
	if err != nil {
		return &Failure{Reason: "the message could not be written"}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint.URL, bytes.NewReader(body))
	if err != nil {
		return &Failure{Reason: "its url cannot be read"}
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "tokenmargin")
	if endpoint.Format == FormatWebhook {
		request.Header.Set("Webhook-Id", message.ID)
		request.Header.Set("Webhook-Timestamp", strconv.FormatInt(now.Unix(), 10))
		request.Header.Set("Webhook-Signature", signPayload(endpoint.SigningKey, message.ID, now.Unix(), body))
	}
	response, err := s.newHTTPClient(request.URL.Scheme == "https").Do(request)
	if err != nil {
		return &Failure{Reason: describeSendError(err)}
	}
	defer response.Body.Close()
	return classifyResponse(response, now)
}

// newHTTPClient returns a client that checks each address after DNS resolution, which prevents DNS rebinding. It uses
// no proxy, because a proxy would bypass the check.
func (s Sender) newHTTPClient(isEncrypted bool) *http.Client {
	dialer := net.Dialer{Timeout: sendTimeout, Control: func(_, address string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(address)
		if err != nil {
			return errNonPublicAddress
		}
		return s.AllowedNetworks.CheckAddress(target.Addr(), isEncrypted)
	}}
	return &http.Client{
		Transport: &http.Transport{
			DialContext:            dialer.DialContext,
			TLSHandshakeTimeout:    sendTimeout,
			DisableKeepAlives:      true,
			MaxResponseHeaderBytes: 64 << 10,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// describeSendError maps err to a fixed message, because net/http error messages include the URL.
func describeSendError(err error) string {
	rejection, isRejected := errors.AsType[RejectionError](err)
	switch {
	case isRejected:
		return string(rejection)
	case errors.As(err, new(*net.DNSError)):
		return "its host name could not be resolved"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "its TLS certificate is not trusted, has expired or is for another name"
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Sprint("it did not answer within ", sendTimeout)
	case errors.Is(err, syscall.ECONNREFUSED):
		return "it refused the connection"
	}
	return "the connection failed"
}

func classifyResponse(response *http.Response, now time.Time) *Failure {
	status := response.StatusCode
	failure := &Failure{
		Reason: fmt.Sprintf("it answered %d %s", status, http.StatusText(status)),
		IsGone: status == http.StatusGone,
	}
	switch status / 100 {
	case 2:
		return nil
	case 3:
		failure.Reason += ", and redirects are not followed; add the final address instead"
	}
	retryAfterHeader := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseInt(retryAfterHeader, 10, 32); err == nil {
		failure.RetryAfter = time.Duration(seconds) * time.Second
	} else if retryAt, err := http.ParseTime(retryAfterHeader); err == nil {
		failure.RetryAfter = retryAt.Sub(now)
	}
	return failure
}
