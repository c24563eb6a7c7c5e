package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"tokenmargin/internal/usererror"
)

// ProviderConfig is this server's registration with an OpenID Connect provider.
type ProviderConfig struct{ Issuer, ClientID, ClientSecret, RedirectURL string }

// Provider implements the OpenID Connect authorization code flow. It is safe for concurrent use.
//
// The browser stores a random ticket from which the state, nonce and PKCE verifier are derived, so the server keeps no
// state for a pending sign-in.
type Provider struct {
	config  ProviderConfig
	hmacKey []byte
	client  *http.Client
	// discoveredProvider is initialized lazily, so the server can start while the provider is unavailable.
	discoveredProvider atomic.Pointer[oidc.Provider]
}

// ProviderError is a provider or provider configuration failure. Its message is intended for the log, not for users.
type ProviderError struct{ error }

// NewProvider returns a Provider without making a network request.
func NewProvider(config ProviderConfig) *Provider {
	return &Provider{config: config, hmacKey: []byte(rand.Text()), client: &http.Client{Timeout: 10 * time.Second}}
}

// GetHost returns the issuer's host name for display.
func (p *Provider) GetHost() string {
	if issuer, err := url.Parse(p.config.Issuer); err == nil {
		return issuer.Hostname()
	}
	return p.config.Issuer
}

func (p *Provider) deriveToken(purpose, ticket string) string {
	mac := hmac.New(sha256.New, p.hmacKey)
	mac.Write([]byte(purpose + " " + ticket))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func (p *Provider) discoverConfig(ctx context.Context) (*oauth2.Config, error) {
	if p.discoveredProvider.Load() == nil {
		discoveredProvider, err := oidc.NewProvider(oidc.ClientContext(ctx, p.client), p.config.Issuer)
		if err != nil {
			return nil, &ProviderError{error: fmt.Errorf("discover %s: %w", p.config.Issuer, err)}
		}
		p.discoveredProvider.Store(discoveredProvider)
	}
	return &oauth2.Config{
		ClientID: p.config.ClientID, ClientSecret: p.config.ClientSecret, RedirectURL: p.config.RedirectURL,
		Endpoint: p.discoveredProvider.Load().Endpoint(), Scopes: []string{oidc.ScopeOpenID, "email"},
	}, nil
}

// BeginSignIn returns the authorization URL to redirect to and the ticket that the browser must present at the
// callback.
func (p *Provider) BeginSignIn(ctx context.Context) (authorizationURL, ticket string, err error) {
	config, err := p.discoverConfig(ctx)
	if err != nil {
		return "", "", err
	}
	ticket = rand.Text()
	return config.AuthCodeURL(p.deriveToken("state", ticket), oidc.Nonce(p.deriveToken("nonce", ticket)),
		oauth2.S256ChallengeOption(p.deriveToken("verifier", ticket))), ticket, nil
}

// emailClaims holds the email claims of an ID token. IsVerified has type any because some providers send it as a
// string.
type emailClaims struct {
	Email      string `json:"email"`
	IsVerified any    `json:"email_verified"`
}

// getVerifiedEmail completes the code flow with callbackParameters and returns the user's verified email address.
func (p *Provider) getVerifiedEmail(ctx context.Context, ticket string, callbackParameters url.Values) (string, error) {
	if ticket == "" || !hmac.Equal([]byte(callbackParameters.Get("state")), []byte(p.deriveToken("state", ticket))) {
		return "", usererror.Newf("This sign-in did not begin in this browser, or took too long. Try again.")
	}
	if callbackParameters.Get("code") == "" {
		return "", usererror.Newf("%s did not sign you in. Try again, or ask its admin for access.", p.GetHost())
	}
	config, err := p.discoverConfig(ctx)
	if err != nil {
		return "", err
	}
	ctx = oidc.ClientContext(ctx, p.client)
	provider := p.discoveredProvider.Load()
	token, err := config.Exchange(
		ctx,
		callbackParameters.Get("code"),
		oauth2.VerifierOption(p.deriveToken("verifier", ticket)),
	)
	// The response body may echo the request's credentials, so omit it.
	if retrieveError, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		err = fmt.Errorf("status %d, %q", retrieveError.Response.StatusCode, retrieveError.ErrorCode)
	}
	if err != nil {
		return "", &ProviderError{error: fmt.Errorf("exchange the code: %w", err)}
	}
	rawIDToken, _ := token.Extra("id_token").(string)
	idToken, err := provider.Verifier(&oidc.Config{ClientID: p.config.ClientID}).Verify(ctx, rawIDToken)
	if err == nil && !hmac.Equal([]byte(idToken.Nonce), []byte(p.deriveToken("nonce", ticket))) {
		err = errors.New("its nonce is of another sign-in")
	}
	var claims emailClaims
	if err == nil {
		err = idToken.Claims(&claims)
	}
	if err == nil && claims.Email == "" && provider.UserInfoEndpoint() != "" {
		claims, err = fetchUserInfoEmail(ctx, provider, token, idToken.Subject)
	}
	if err != nil {
		return "", &ProviderError{error: fmt.Errorf("check the ID token: %w", err)}
	}
	if claims.Email == "" || claims.IsVerified != true && claims.IsVerified != "true" {
		return "", usererror.Newf(
			"%s has not verified your email address. Verify it there, and try again.",
			p.GetHost(),
		)
	}
	return claims.Email, nil
}

// fetchUserInfoEmail queries the UserInfo endpoint, for providers that omit the email address from the ID token.
func fetchUserInfoEmail(
	ctx context.Context,
	provider *oidc.Provider,
	token *oauth2.Token,
	subject string,
) (emailClaims, error) {
	userInfo, err := provider.UserInfo(ctx, oauth2.StaticTokenSource(token))
	if err != nil {
		return emailClaims{}, err
	} else if userInfo.Subject != subject {
		return emailClaims{}, errors.New("the user info is of another subject")
	}
	return emailClaims{Email: userInfo.Email, IsVerified: userInfo.EmailVerified}, nil
}

// SignInWithProvider creates a session for the user whose verified email address the provider returns, and returns the
// session secret.
func (a *Authenticator) SignInWithProvider(
	ctx context.Context,
	provider *Provider,
	clientIP netip.Addr,
	ticket string,
	callbackParameters url.Values,
) (string, error) {
	refundAttempt, err := a.signInLimiter.reserveAttempt(a.now(), clientIP, "")
	if err != nil {
		return "", err
	}
	email, err := provider.getVerifiedEmail(ctx, ticket, callbackParameters)
	if err != nil {
		return "", err
	}
	user, found := a.FindUser(email)
	if !found {
		return "", usererror.Newf("%s is not a user here. Ask an admin to add that address.", email)
	}
	refundAttempt()
	return a.startSession(user)
}
