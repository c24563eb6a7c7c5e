package main

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"tokenmargin/internal/auth"
	"tokenmargin/internal/usererror"
	"tokenmargin/web"
	"tokenmargin/web/middleware"
	"tokenmargin/web/page/account"
)

// oidcSecretVariable has no equivalent flag, because other users of the machine can read command-line arguments.
const oidcSecretVariable = "TOKENMARGIN_OIDC_CLIENT_SECRET"

// networkFlags configures the public URL, trusted proxies, TLS and OpenID Connect.
type networkFlags struct {
	PublicURL    string   `help:"Where browsers reach the server, as https://margins.example.com. Give it behind a proxy." env:"TOKENMARGIN_PUBLIC_URL" placeholder:"URL"`
	TrustedProxy []string `help:"A proxy's address or network, whose X-Forwarded-For is believed." env:"TOKENMARGIN_TRUSTED_PROXY" placeholder:"CIDR"`
	TLSCert      string   `help:"Serve HTTPS with this PEM certificate chain. It is read again when it changes." env:"TOKENMARGIN_TLS_CERT" placeholder:"FILE"`
	TLSKey       string   `help:"The certificate's PEM key." env:"TOKENMARGIN_TLS_KEY" placeholder:"FILE"`
	OIDCIssuer   string   `name:"oidc-issuer" help:"Sign users in through this OpenID Connect provider. The secret is read from TOKENMARGIN_OIDC_CLIENT_SECRET." env:"TOKENMARGIN_OIDC_ISSUER" placeholder:"URL"`
	OIDCClientID string   `name:"oidc-client-id" help:"This server's client id at the provider." env:"TOKENMARGIN_OIDC_CLIENT_ID" placeholder:"ID"`
}

// buildOptions converts the flags to web.Options and returns all validation errors together.
func (f *networkFlags) buildOptions() (options web.Options, err error) {
	var userErrors usererror.List
	if f.PublicURL != "" {
		parsedURL, err := url.Parse(f.PublicURL)
		if err != nil || parsedURL.Scheme != "http" && parsedURL.Scheme != "https" || parsedURL.Host == "" ||
			parsedURL.User != nil ||
			strings.Trim(parsedURL.Path, "/")+parsedURL.RawQuery+parsedURL.Fragment != "" {
			userErrors.AddErrorf(
				"--public-url is %q; give a scheme and a host with no path, such as https://margins.example.com",
				f.PublicURL,
			)
		} else {
			options.PublicURL = parsedURL.Scheme + "://" + strings.ToLower(parsedURL.Host)
		}
	}
	for _, text := range f.TrustedProxy {
		if address, err := netip.ParseAddr(text); err == nil {
			text = netip.PrefixFrom(address, address.BitLen()).String()
		}
		_, network, err := net.ParseCIDR(text)
		options.TrustedProxies = append(options.TrustedProxies, network)
		if err != nil {
			userErrors.AddErrorf("--trusted-proxy is %q; give an address or a network, such as 10.0.0.0/8", text)
		}
	}
	if (f.TLSCert == "") != (f.TLSKey == "") {
		userErrors.AddErrorf("--tls-cert and --tls-key go together; give both")
	}
	if f.OIDCIssuer != "" || f.OIDCClientID != "" {
		parsedURL, err := url.Parse(f.OIDCIssuer)
		if err != nil ||
			parsedURL.Scheme != "https" && (parsedURL.Scheme != "http" || !middleware.IsLoopback(parsedURL.Host)) {
			userErrors.AddErrorf("--oidc-issuer is %q; give the provider's https address", f.OIDCIssuer)
		}
		if f.OIDCClientID == "" || f.PublicURL == "" {
			userErrors.AddErrorf(
				"OpenID Connect needs --oidc-client-id, and --public-url for the provider to send browsers back to",
			)
		}
		options.Provider = auth.NewProvider(auth.ProviderConfig{
			Issuer:       f.OIDCIssuer,
			ClientID:     f.OIDCClientID,
			ClientSecret: os.Getenv(oidcSecretVariable),
			RedirectURL:  options.PublicURL + account.CallbackPath,
		})
	}
	return options, userErrors.ToError()
}

// wrapWithTLS returns a TLS listener, or listener unchanged if TLSCert is empty.
func (f *networkFlags) wrapWithTLS(listener net.Listener) (_ net.Listener, address string, err error) {
	if f.TLSCert == "" {
		return listener, getListenerURL(listener), nil
	}
	reloader := &certificateReloader{certFile: f.TLSCert, keyFile: f.TLSKey}
	if err := reloader.reloadIfModified(); err != nil {
		return nil, "", usererror.Newf(
			"cannot use --tls-cert and --tls-key: %v; give the PEM files of one certificate",
			err,
		)
	}
	config := &tls.Config{
		GetCertificate: reloader.getCertificate,
		MinVersion:     tls.VersionTLS12,
		NextProtos:     []string{"http/1.1"},
	}
	return tls.NewListener(listener, config), strings.Replace(getListenerURL(listener), "http:", "https:", 1), nil
}

// certificateReloader reloads certFile and keyFile when they change, so that a renewal needs no restart.
type certificateReloader struct {
	certFile, keyFile string

	mu       sync.Mutex
	keyPair  *tls.Certificate
	modTimes [2]time.Time
}

func (c *certificateReloader) reloadIfModified() error {
	certInfo, certErr := os.Stat(c.certFile)
	keyInfo, keyErr := os.Stat(c.keyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return err
	}
	modTimes := [2]time.Time{certInfo.ModTime(), keyInfo.ModTime()}
	if modTimes == c.modTimes && c.keyPair != nil {
		return nil
	}
	c.modTimes = modTimes
	keyPair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err == nil {
		c.keyPair = &keyPair
	}
	return err
}

// getCertificate returns the previous key pair if reloading fails, as it can during a renewal.
func (c *certificateReloader) getCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.reloadIfModified(); err != nil {
		slog.Warn("keeping the old TLS certificate", "error", err)
	}
	return c.keyPair, nil
}
