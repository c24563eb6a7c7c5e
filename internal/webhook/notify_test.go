package webhook

import (
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// The values are the test vector of the Standard Webhooks libraries.
func TestSignatureMatchesStandardWebhooksVector(t *testing.T) {
	key, _ := base64.StdEncoding.DecodeString("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
	actual := signPayload(key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, []byte(`{"test": 2432232314}`))
	if actual != "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=" {
		t.Error(actual)
	}
	if actual := (Endpoint{SigningKey: key}).FormatSecret(); actual != "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw" {
		t.Error(actual)
	}
}

// CheckAddress is a pure function, so this test makes no connection or DNS lookup.
func TestCheckAddressAppliesNetworkPolicy(t *testing.T) {
	allowedNetworks := AllowedNetworks{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("fd00::/8")}
	for _, testCase := range []struct {
		networks    AllowedNetworks
		isEncrypted bool
		expected    error
		addresses   string
	}{
		{networks: nil, isEncrypted: true, expected: errNonPublicAddress, addresses: `0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.127.255.255 127.0.0.1 127.255.255.254 168.63.129.16 169.254.1.1 172.16.0.1 172.31.255.255
			192.0.0.8 192.0.2.1 192.168.1.1 198.19.0.1 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
			:: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:169.254.1.1 ::ffff:0:a00:1 64:ff9b::10.0.0.1 64:ff9b:1::1 100::1
			2001::1 2001:db8::1 2001:db8::1%eth0 2002:7f00:1:: 3fff::1 5f00::1 fc00::1 fd00::1 fe80::1 fe80::1%eth0 fec0::1 ff02::1`},
		{
			networks:    nil,
			isEncrypted: true,
			expected:    nil,
			addresses:   "9.255.255.255 11.0.0.0 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 ::ffff:11.0.0.0 64:ff9b::11.0.0.0 2001:200::1 2a00::1",
		},
		{networks: allowedNetworks, isEncrypted: false, expected: errUnencrypted, addresses: "11.0.0.0 2a00::1"},
		{networks: allowedNetworks, isEncrypted: false, expected: nil, addresses: "10.1.2.3 ::ffff:10.1.2.3 fd00::1"},
		{
			networks:    allowedNetworks,
			isEncrypted: true,
			expected:    errNonPublicAddress,
			addresses:   "10.2.0.1 127.0.0.1 169.254.1.1",
		},
	} {
		for address := range strings.FieldsSeq(testCase.addresses) {
			actual := testCase.networks.CheckAddress(netip.MustParseAddr(address), testCase.isEncrypted)
			if actual != testCase.expected { //nolint:errorlint // Nothing wraps it.
				t.Errorf("%s with %v: actual %v, expected %v", address, testCase.networks, actual, testCase.expected)
			}
		}
	}
}

var loopbackSender = Sender{AllowedNetworks: AllowedNetworks{netip.MustParsePrefix("127.0.0.0/8")}}

func TestFailureReasonOmitsURL(t *testing.T) {
	var deliveredCount atomic.Int32
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/secret/moved":
			http.Redirect(w, r, "/secret/fine", http.StatusTemporaryRedirect)
		case "/secret/busy":
			w.Header().Set("Retry-After", "120")
			http.Error(w, r.URL.Path, http.StatusTooManyRequests)
		case "/secret/gone":
			w.WriteHeader(http.StatusGone)
		case "/secret/cut":
			panic(http.ErrAbortHandler)
		default:
			deliveredCount.Add(1)
		}
	})
	httpServer := httptest.NewServer(handler)
	untrustedTLSServer := httptest.NewTLSServer(handler)
	defer httpServer.Close()
	defer untrustedTLSServer.Close()
	for _, testCase := range []struct {
		sender   Sender
		url      string
		expected Failure
	}{
		{Sender{}, httpServer.URL + "/secret/fine", Failure{Reason: "--alert-network"}},
		{loopbackSender, httpServer.URL + "/secret/moved", Failure{Reason: "redirects are not followed"}},
		{loopbackSender, httpServer.URL + "/secret/busy", Failure{Reason: "429", RetryAfter: 2 * time.Minute}},
		{loopbackSender, httpServer.URL + "/secret/gone", Failure{Reason: "410", IsGone: true}},
		{loopbackSender, httpServer.URL + "/secret/cut", Failure{Reason: "connection failed"}},
		{loopbackSender, untrustedTLSServer.URL + "/secret/fine", Failure{Reason: "certificate"}},
	} {
		actual := testCase.sender.SendMessage(t.Context(), Endpoint{
			Format: FormatSlack,
			URL:    testCase.url,
		}, &Message{}, time.Now())
		if actual == nil || !strings.Contains(actual.Reason, testCase.expected.Reason) ||
			strings.Contains(actual.Reason, "secret") ||
			actual.RetryAfter != testCase.expected.RetryAfter ||
			actual.IsGone != testCase.expected.IsGone {
			t.Errorf("%s: actual %+v, expected %+v", testCase.url, actual, testCase.expected)
		}
	}
	if deliveredCount.Load() != 0 {
		t.Error("a message arrived")
	}
	if loopbackSender.newHTTPClient(true).Transport.(*http.Transport).Proxy != nil {
		t.Error("a proxy would connect without the check")
	}
}

func TestSlackTextEscapesMentionsAndLinks(t *testing.T) {
	bodies := make(chan string, 1)
	webhookServer := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		bodies <- string(body)
	}))
	defer webhookServer.Close()
	data := Payload{Title: "Title", IncidentCount: 3, Incidents: []IncidentItem{{
		Subject: "<!channel> <@U1> @here #general <https://a.example|b> [c](d) R&D\n*Title*",
		Detail:  "Cost of $1.",
		Link:    "https://m.example/usage?a=1&b=2",
	}}}
	failure := loopbackSender.SendMessage(
		t.Context(),
		Endpoint{Format: FormatSlack, URL: webhookServer.URL},
		&Message{Payload: data},
		time.Now(),
	)
	if failure != nil {
		t.Fatal(failure)
	}
	if body := <-bodies; !strings.HasPrefix(body, `{"text":"*Title*\n`) {
		t.Error(body)
	}
	expected := "*Title*\n• &lt;!channel&gt; &lt;@^U1&gt; @^here #^general &lt;https:^//a.^example|b&gt; [c]^(d) R&amp;D\\n*Title*: " +
		"Cost of $1. <https://m.example/usage?a=1&amp;b=2|Open>\n…and 2 more.\n"
	if actual := strings.ReplaceAll(data.formatSlackText(), "\u200b", "^"); actual != expected {
		t.Errorf("actual  %q\nexpected %q", actual, expected)
	}
}

func TestNewEndpointErrorOmitsURL(t *testing.T) {
	for _, address := range []string{
		"",
		"secret",
		"ftp://secret.example",
		"https:///secret",
		"https://a.example/secret\x00",
		"https://a.example:secret",
	} {
		if _, err := NewEndpoint("", address); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %v", address, err)
		}
	}
}
