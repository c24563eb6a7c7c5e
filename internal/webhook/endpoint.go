// Package webhook sends a message to an endpoint as a signed webhook or in Slack's format. It connects only to public
// addresses and to networks that the operator allows.
package webhook

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/url"
	"strings"

	"tokenmargin/internal/usererror"
)

// Format is the payload format of an endpoint.
type Format string

// Payload formats.
const (
	FormatWebhook Format = "webhook"
	FormatSlack   Format = "slack"
)

// Endpoint is a message recipient. URL is a secret, like SigningKey, so error messages must not include it.
type Endpoint struct {
	Format Format `json:"format"`
	URL    string `json:"url"`
	// SigningKey is the HMAC key for FormatWebhook messages.
	SigningKey []byte `json:"key,omitempty"`
}

// NewEndpoint validates rawURL and generates a signing key for FormatWebhook. An empty format defaults to FormatSlack
// for hooks.slack.com and to FormatWebhook otherwise.
func NewEndpoint(format Format, rawURL string) (Endpoint, error) {
	const maxURLLength = 2000
	endpoint := Endpoint{Format: format, URL: strings.TrimSpace(rawURL)}
	parsedURL, err := url.Parse(endpoint.URL)
	switch {
	case err != nil || parsedURL.Scheme != "https" && parsedURL.Scheme != "http" || parsedURL.Hostname() == "" || len(endpoint.URL) > maxURLLength:
		return endpoint, usererror.Newf(
			"the url is not a web address; give one of up to 2,000 characters, such as https://example.com/hooks/margins",
		)
	case format == "" && strings.EqualFold(parsedURL.Hostname(), "hooks.slack.com"), format == FormatSlack:
		endpoint.Format = FormatSlack
	case format == "", format == FormatWebhook:
		endpoint.Format = FormatWebhook
		endpoint.SigningKey = make([]byte, 32)
		_, _ = rand.Read(endpoint.SigningKey) // rand.Read never returns an error.
	default:
		return endpoint, usererror.Newf("the format is neither webhook nor slack; give one of the two")
	}
	return endpoint, nil
}

// GetHost returns the host of URL, the only part that is safe to display to an admin.
func (e Endpoint) GetHost() string {
	parsedURL, err := url.Parse(e.URL)
	if err != nil {
		return ""
	}
	return parsedURL.Host
}

// FormatSecret returns SigningKey in the format of Standard Webhooks libraries, or "" if there is no key.
func (e Endpoint) FormatSecret() string {
	if e.SigningKey == nil {
		return ""
	}
	return "whsec_" + base64.StdEncoding.EncodeToString(e.SigningKey)
}

// signPayload computes the signature defined by Standard Webhooks 1.0.0.
func signPayload(key []byte, id string, timestamp int64, body []byte) string {
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s.%d.%s", id, timestamp, body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}
