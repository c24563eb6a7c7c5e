// Package middleware provides authentication, concurrency limits, timeouts and metrics for HTTP requests.
package middleware

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/auth"
	"tokenmargin/web/route"
)

const (
	SessionCookie = "tokenmargin_session"
	PrincipalKey  = "principal"
)

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; " +
	"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// Auth authenticates requests, enforces roles and manages the session cookie.
type Auth struct {
	// Authenticator may be nil only if TrustedAdminName or IsDemo is set.
	Authenticator *auth.Authenticator
	// TrustedAdminName, if non-empty, authenticates every request as an admin of that name.
	TrustedAdminName string
	// IsDemo grants admin access to any request whose Host header is a loopback host.
	IsDemo bool
	// PublicURL is the server's external scheme and host, or empty if unknown.
	PublicURL string
}

// NewSecurityMiddleware sets the security headers on every response and rejects cross-origin browser requests (CSRF).
func (a *Auth) NewSecurityMiddleware() echo.MiddlewareFunc {
	crossOrigin := http.NewCrossOriginProtection()
	// A proxy may rewrite the Host header. The call fails only if PublicURL is empty.
	_ = crossOrigin.AddTrustedOrigin(a.PublicURL)
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			header := c.Response().Header()
			r := c.Request()
			header.Set(echo.HeaderContentSecurityPolicy, contentSecurityPolicy)
			header.Set(echo.HeaderXContentTypeOptions, "nosniff")
			header.Set(echo.HeaderReferrerPolicy, "same-origin")
			header.Set(echo.HeaderCacheControl, "no-store")
			if a.isHTTPS(c) {
				header.Set(echo.HeaderStrictTransportSecurity, "max-age=31536000")
			}
			if a.IsDemo && !IsLoopback(r.Host) { // Prevents DNS rebinding.
				return c.String(http.StatusForbidden, "The demo answers only to localhost.\n")
			}
			if crossOrigin.Check(r) != nil {
				return echo.NewHTTPError(http.StatusForbidden, "This request came from another site, and was refused.")
			}
			return next(c)
		}
	}
}

// isHTTPS reports whether the client connects over HTTPS. It ignores X-Forwarded-Proto, which clients can spoof.
func (a *Auth) isHTTPS(c echo.Context) bool {
	return c.Request().TLS != nil || strings.HasPrefix(a.PublicURL, "https:")
}

// NewClientIPExtractor trusts only the X-Forwarded-For entries appended by proxies.
func NewClientIPExtractor(proxies []*net.IPNet) echo.IPExtractor {
	if len(proxies) == 0 {
		return echo.ExtractIPDirect()
	}
	trustOptions := []echo.TrustOption{
		echo.TrustLoopback(false),
		echo.TrustLinkLocal(false),
		echo.TrustPrivateNet(false),
	}
	for _, network := range proxies {
		trustOptions = append(trustOptions, echo.TrustIPRange(network))
	}
	return echo.ExtractIPFromXFFHeader(trustOptions...)
}

func GetClientIP(c echo.Context) netip.Addr {
	clientIP, _ := netip.ParseAddr(c.RealIP()) // All unparsable addresses map to the zero netip.Addr.
	return clientIP
}

// IsLoopback reports whether address, with or without a port, is localhost or a loopback IP.
func IsLoopback(address string) bool {
	host := (&url.URL{Host: address}).Hostname()
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

func (a *Auth) AuthenticateRequest(c echo.Context) (auth.Principal, bool) {
	switch {
	case a.TrustedAdminName != "":
		return auth.Principal{Name: a.TrustedAdminName, Role: auth.Admin}, true
	case a.IsDemo:
		return auth.Principal{Name: "demo", Role: auth.Admin}, true
	}
	scheme, key, hasScheme := strings.Cut(c.Request().Header.Get(echo.HeaderAuthorization), " ")
	if hasScheme && strings.EqualFold(scheme, "Bearer") {
		return a.Authenticator.VerifySecret(auth.Key, strings.TrimSpace(key))
	}
	return a.Authenticator.VerifySecret(auth.Session, a.GetCookieValue(c, SessionCookie))
}

// RequireRole rejects callers without role. An unauthenticated page request is passed to signInHandler.
func (a *Auth) RequireRole(role auth.Role, signInHandler echo.HandlerFunc) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		if role == route.RolePublic {
			return next
		}
		return func(c echo.Context) error {
			principal, isAuthenticated := a.AuthenticateRequest(c)
			if !isAuthenticated {
				c.Response().Header().Set(echo.HeaderWWWAuthenticate, "Bearer")
				if route.IsAPIPath(c.Path()) {
					return echo.NewHTTPError(
						http.StatusUnauthorized,
						"Send a valid key in the header `Authorization: Bearer KEY`; `tokenmargin keys create` makes one.",
					)
				}
				return signInHandler(c)
			}
			c.Set(PrincipalKey, principal)
			if !principal.HasRole(role) {
				return echo.NewHTTPError(
					http.StatusForbidden,
					"This needs the "+string(role)+" role, and you have "+string(principal.Role)+".",
				)
			}
			return next(c)
		}
	}
}

func GetPrincipal(c echo.Context) auth.Principal {
	principal, _ := c.Get(PrincipalKey).(auth.Principal)
	return principal
}

// getCookieName adds the __Host- prefix on HTTPS, which prevents sibling domains from setting the cookie.
func (a *Auth) getCookieName(c echo.Context, name string) string {
	if a.isHTTPS(c) {
		return "__Host-" + name
	}
	return name
}

func (a *Auth) GetCookieValue(c echo.Context, name string) string {
	cookie, err := c.Cookie(a.getCookieName(c, name))
	if err != nil {
		return ""
	}
	return cookie.Value
}

// SetCookie sets the cookie, or deletes it if value is empty.
func (a *Auth) SetCookie(c echo.Context, name, value string, maxAgeSeconds int) {
	if value == "" {
		maxAgeSeconds = -1
	}
	c.SetCookie(&http.Cookie{
		Name: a.getCookieName(c, name), Value: value, Path: "/", MaxAge: maxAgeSeconds,
		HttpOnly: true, SameSite: http.SameSiteLaxMode, Secure: a.isHTTPS(c),
	})
}

func (a *Auth) SetSessionCookie(c echo.Context, secret string) {
	a.SetCookie(c, SessionCookie, secret, int(auth.SessionLifetime.Seconds()))
}
