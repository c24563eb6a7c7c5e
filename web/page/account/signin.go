package account

import (
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/auth"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/action"
	"tokenmargin/web/middleware"
	"tokenmargin/web/page"
)

const (
	oidcSignInPath = "/sign-in/oidc"
	// CallbackPath is the path of the OpenID Connect redirect URI.
	CallbackPath = "/sign-in/oidc/callback"

	ticketCookie        = "tokenmargin_ticket"
	ticketMaxAgeSeconds = 600
)

// signInState is the view model of the sign-in page.
type signInState struct {
	token, name, redirectPath string
	userError                 error
	// providerHost is the host of the OpenID Connect provider, or empty if none is configured.
	providerHost     string
	hasPasswordUsers bool
}

func (h *Handler) renderSignIn(c echo.Context, status int, state signInState) error {
	if h.Provider != nil {
		state.providerHost = h.Provider.GetHost()
	}
	if h.Auth.Authenticator != nil {
		for _, user := range h.Auth.Authenticator.ListUsers() {
			state.hasPasswordUsers = state.hasPasswordUsers || user.PasswordHash != ""
		}
	}
	return page.RenderHTML(c, status, signInForm(state))
}

// HandleUnauthenticated renders the sign-in form, which redirects to the requested page on success.
func (h *Handler) HandleUnauthenticated(c echo.Context) error {
	state := signInState{redirectPath: "/"}
	if c.Request().Method == http.MethodGet {
		state.redirectPath = c.Request().URL.RequestURI()
	}
	return h.renderSignIn(c, http.StatusUnauthorized, state)
}

// sanitizeRedirectPath returns redirectPath if it is a local path and "/" otherwise, to prevent open redirects.
func sanitizeRedirectPath(redirectPath string) string {
	target, err := url.Parse(redirectPath)
	isAbsolutePath := strings.HasPrefix(redirectPath, "/") && !strings.HasPrefix(redirectPath, "//")
	if err != nil || target.Host != "" || !isAbsolutePath || strings.Contains(redirectPath, `\`) {
		return "/"
	}
	return redirectPath
}

// handleSignInPage puts the link's token in a form without redeeming it, so that a link preview does not consume the
// single-use token.
func (h *Handler) handleSignInPage(c echo.Context) error {
	return h.renderSignIn(c, http.StatusOK, signInState{token: c.QueryParam("token"), redirectPath: "/"})
}

func (h *Handler) handleSignIn(c echo.Context) (err error) {
	authenticator := h.Auth.Authenticator
	state := signInState{name: c.FormValue("name"), redirectPath: sanitizeRedirectPath(c.FormValue("next"))}
	var session string
	switch {
	case authenticator == nil:
		return c.Redirect(http.StatusSeeOther, state.redirectPath)
	case state.name != "":
		session, err = authenticator.SignInWithPassword(
			c.Request().Context(),
			middleware.GetClientIP(c),
			state.name,
			action.GetSecretFormValue(c, "password"),
		)
	default:
		session, err = authenticator.SignIn(middleware.GetClientIP(c), c.FormValue("token"))
	}
	return h.finishSignIn(c, state, session, err)
}

// finishSignIn sets the session cookie or renders the failure. It does not log the user name on failure, because users
// sometimes enter a password in that field.
func (h *Handler) finishSignIn(c echo.Context, state signInState, session string, err error) error {
	status := http.StatusUnauthorized
	if rateLimitError, ok := errors.AsType[*auth.RateLimitError](err); ok {
		status = http.StatusTooManyRequests
		middleware.SetRetryAfter(c, rateLimitError.GetRetryAfterSeconds())
	} else if _, ok := errors.AsType[*auth.ProviderError](err); ok {
		slog.Error("OpenID Connect failed", "error", err)
		status = http.StatusBadGateway
		err = usererror.Newf("Signing in through %s failed. The server's log has the cause.", h.Provider.GetHost())
	} else if usererror.IsUserError(err) {
		slog.Warn("sign-in refused", "client", c.RealIP())
	} else if err != nil {
		return err
	}
	state.userError = err
	if err != nil {
		return h.renderSignIn(c, status, state)
	}
	principal, _ := h.Auth.Authenticator.VerifySecret(auth.Session, session)
	slog.Info("signed in", "who", principal.Name, "client", c.RealIP())
	h.Auth.SetSessionCookie(c, session)
	return c.Redirect(http.StatusSeeOther, state.redirectPath)
}

// handleOIDCSignIn redirects to the provider. It is a GET route, because the CSP form-action directive blocks form
// redirects to other origins.
func (h *Handler) handleOIDCSignIn(c echo.Context) error {
	if h.Provider == nil {
		return echo.ErrNotFound
	}
	redirectPath := sanitizeRedirectPath(c.QueryParam("next"))
	authorizationURL, ticket, err := h.Provider.BeginSignIn(c.Request().Context())
	if err != nil {
		return h.finishSignIn(c, signInState{redirectPath: redirectPath}, "", err)
	}
	const maxRedirectPathLength = 2000 // Browsers discard cookies larger than 4 KiB.
	redirectPath = url.QueryEscape(redirectPath)
	if len(redirectPath) > maxRedirectPathLength {
		redirectPath = ""
	}
	h.Auth.SetCookie(c, ticketCookie, ticket+"."+redirectPath, ticketMaxAgeSeconds)
	return c.Redirect(http.StatusSeeOther, authorizationURL)
}

func (h *Handler) handleOIDCCallback(c echo.Context) error {
	if h.Provider == nil {
		return echo.ErrNotFound
	}
	ticket, redirectPath, _ := strings.Cut(h.Auth.GetCookieValue(c, ticketCookie), ".")
	redirectPath, _ = url.QueryUnescape(redirectPath) // Empty if unescaping fails.
	h.Auth.SetCookie(c, ticketCookie, "", 0)
	session, err := h.Auth.Authenticator.SignInWithProvider(
		c.Request().Context(),
		h.Provider,
		middleware.GetClientIP(c),
		ticket,
		c.QueryParams(),
	)
	return h.finishSignIn(c, signInState{redirectPath: sanitizeRedirectPath(redirectPath)}, session, err)
}

func (h *Handler) handleSignOut(c echo.Context) error {
	if h.Auth.Authenticator != nil {
		if err := h.Auth.Authenticator.SignOut(h.Auth.GetCookieValue(c, middleware.SessionCookie)); err != nil {
			return err
		}
	}
	h.Auth.SetSessionCookie(c, "")
	return c.Redirect(http.StatusSeeOther, "/sign-in")
}
