package auth

import (
	"context"
	"net/netip"
	"strings"

	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

// errWrongPassword is returned for both an unknown user and a wrong password.
var errWrongPassword = usererror.Newf("That name and password do not match. An admin can set a new password.")

// CreateSignInLink returns a single-use secret that creates an admin session.
func (a *Authenticator) CreateSignInLink(events ...store.AuditEvent) (string, error) {
	a.writeMutex.Lock()
	defer a.writeMutex.Unlock()
	return a.issueGrant(Grant{Name: "owner", Role: Admin, Kind: Link}, LinkLifetime, events...)
}

// IsSignInLinkRequired reports whether there is neither an admin user nor a valid admin session.
func (a *Authenticator) IsSignInLinkRequired() bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	for _, user := range a.usersByName {
		if user.Role == Admin {
			return false
		}
	}
	for _, grant := range a.grantsByHash {
		if grant.Kind == Session && grant.Role == Admin && a.isValid(grant) {
			return false
		}
	}
	return true
}

// SignIn exchanges a sign-in link secret, or an API key with viewer permissions, for a session secret.
func (a *Authenticator) SignIn(clientIP netip.Addr, secret string) (string, error) {
	refundAttempt, err := a.signInLimiter.reserveAttempt(a.now(), clientIP, "")
	if err != nil {
		return "", err
	}
	a.writeMutex.Lock()
	defer a.writeMutex.Unlock()
	grant, found := a.grantsByHash[hashSecret(strings.TrimSpace(secret))]
	if !found || grant.Kind == Session || !a.isValid(grant) || !grant.HasRole(Viewer) {
		return "", usererror.Newf(
			"That link or key does not sign in. A link works once, for a day; `tokenmargin sign-in` prints a new one.",
		)
	}
	refundAttempt()
	session := Grant{Principal: grant.Principal, Kind: Session}
	if grant.Kind == Key {
		session.Parent = grant.Hash
	}
	transaction := newTransaction()
	if grant.Kind == Link {
		transaction.grants[grant.Hash] = nil
	}
	sessionSecret := a.addGrant(transaction, session, SessionLifetime)
	return sessionSecret, a.commitTransaction(transaction)
}

// SignInWithPassword verifies name and password and returns a new session secret.
func (a *Authenticator) SignInWithPassword(
	ctx context.Context,
	clientIP netip.Addr,
	name, password string,
) (string, error) {
	user, err := a.authenticateUser(ctx, clientIP, name, password)
	if err != nil {
		return "", err
	}
	return a.startSession(user)
}

// authenticateUser verifies name and password. It does the same work for an unknown name, so neither the error nor the
// timing reveals whether the user exists.
func (a *Authenticator) authenticateUser(
	ctx context.Context,
	clientIP netip.Addr,
	name, password string,
) (User, error) {
	refundAttempt, err := a.signInLimiter.reserveAttempt(a.now(), clientIP, "user "+NormalizeUserName(name))
	if err != nil {
		return User{}, err
	}
	user, _ := a.FindUser(name)
	if isMatch, err := verifyPassword(ctx, user.PasswordHash, password); err != nil {
		return User{}, err
	} else if !isMatch {
		return User{}, errWrongPassword
	}
	refundAttempt()
	return user, nil
}

// startSession creates a session bound to the user's SecurityStamp. The session is invalid if the user was modified
// after it was read.
func (a *Authenticator) startSession(user User) (string, error) {
	a.writeMutex.Lock()
	defer a.writeMutex.Unlock()
	return a.issueGrant(newUserSession(user), SessionLifetime)
}

func newUserSession(user User) Grant {
	return Grant{Name: user.Name, Role: user.Role, IsUser: true, Kind: Session, Parent: user.SecurityStamp}
}

// SignOut deletes the session identified by secret.
func (a *Authenticator) SignOut(secret string) error {
	a.writeMutex.Lock()
	defer a.writeMutex.Unlock()
	secretHash := hashSecret(secret)
	transaction := newTransaction()
	a.deleteGrants(transaction, func(grant Grant) bool { return grant.Kind == Session && grant.Hash == secretHash })
	return a.commitTransaction(transaction)
}

// RevokeAllSessions deletes all sessions and all unused sign-in links.
func (a *Authenticator) RevokeAllSessions(events ...store.AuditEvent) error {
	a.writeMutex.Lock()
	defer a.writeMutex.Unlock()
	transaction := newTransaction()
	a.deleteGrants(transaction, func(grant Grant) bool { return grant.Kind != Key })
	return a.commitTransaction(transaction, events...)
}
