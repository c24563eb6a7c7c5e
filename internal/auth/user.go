package auth

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

const (
	kindUser = "user"
	// maxUserNameLength is the maximum length of an email address.
	maxUserNameLength = 254
)

// UserRoles lists the roles that can be assigned to a user.
var UserRoles = []Role{Viewer, Admin}

// User is an account that can sign in.
type User struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	// PasswordHash is empty for a user who signs in only through OpenID Connect.
	PasswordHash string    `json:"password,omitempty"`
	CreatedAt    time.Time `json:"created"`
	// SecurityStamp is regenerated on every change, which invalidates the user's sessions in the same commit.
	SecurityStamp string `json:"stamp"`
}

// NormalizeUserName trims name and lowercases ASCII letters only. Unicode case folding would map the Kelvin sign to
// "k" and make distinct email addresses equal.
func NormalizeUserName(name string) string {
	return strings.Map(func(r rune) rune {
		if r < utf8.RuneSelf {
			return unicode.ToLower(r)
		}
		return r
	}, strings.TrimSpace(name))
}

// FindUser looks up a user by normalized name.
func (a *Authenticator) FindUser(name string) (User, bool) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	user, found := a.usersByName[NormalizeUserName(name)]
	return user, found
}

// ListUsers returns all users sorted by name.
func (a *Authenticator) ListUsers() []User {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return slices.SortedFunc(maps.Values(a.usersByName), func(a, b User) int { return strings.Compare(a.Name, b.Name) })
}

func validateUserRole(role Role) error {
	if !slices.Contains(UserRoles, role) {
		return usererror.Newf("role is %q; a user is a viewer or an admin", role)
	}
	return nil
}

// AddUser creates a user. If password is empty, name must be an email address.
func (a *Authenticator) AddUser(
	ctx context.Context,
	name string,
	role Role,
	password string,
	events ...store.AuditEvent,
) (err error) {
	var userErrors usererror.List
	user := User{Name: NormalizeUserName(name), Role: role, CreatedAt: a.now().UTC()}
	if user.Name == "" || len(user.Name) > maxUserNameLength ||
		strings.ContainsFunc(user.Name, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
		userErrors.AddErrorf(
			"give the user a name or an email address of up to %d characters, without spaces",
			maxUserNameLength,
		)
	}
	userErrors.AddError(validateUserRole(role))
	if password != "" {
		userErrors.AddError(validateNewPassword(password))
	} else if !strings.Contains(user.Name, "@") {
		userErrors.AddErrorf(
			"a user without a password signs in through OpenID Connect; give an email address as the name, or give a password",
		)
	}
	if len(userErrors) > 0 {
		return userErrors
	}
	if password != "" {
		user.PasswordHash, err = hashPassword(ctx, password)
		if err != nil {
			return err
		}
	}
	a.writeMutex.Lock()
	defer a.writeMutex.Unlock()
	if _, isNameTaken := a.usersByName[user.Name]; isNameTaken {
		return usererror.Newf("a user is named %q already; change that one, or choose another name", user.Name)
	}
	return a.saveUser(&user, events)
}

// saveUser stores user with a new SecurityStamp. The caller must hold g.writeMutex.
func (a *Authenticator) saveUser(user *User, events []store.AuditEvent) error {
	transaction := newTransaction()
	transaction.putUser(user)
	return a.commitTransaction(transaction, events...)
}

func newUserNotFoundError(name string) error {
	return usererror.Newf("no user is named %q; `tokenmargin users` lists them", name)
}

// UpdateUser sets role and password, skipping either if empty, and invalidates the user's sessions.
func (a *Authenticator) UpdateUser(
	ctx context.Context,
	name string,
	role Role,
	password string,
	events ...store.AuditEvent,
) (err error) {
	if role == "" && password == "" {
		return usererror.Newf("give a role or a password to change")
	} else if err := validateUserRole(role); role != "" && err != nil {
		return err
	}
	var hashedPassword string
	if password != "" {
		hashedPassword, err = hashPassword(ctx, password)
		if err != nil {
			return err
		}
	}
	a.writeMutex.Lock()
	defer a.writeMutex.Unlock()
	user, found := a.usersByName[NormalizeUserName(name)]
	if !found {
		return newUserNotFoundError(name)
	}
	user.Role = cmp.Or(role, user.Role)
	user.PasswordHash = cmp.Or(hashedPassword, user.PasswordHash)
	return a.saveUser(&user, events)
}

// ChangeOwnPassword verifies currentPassword, sets password, invalidates the user's sessions and returns a new session
// secret.
func (a *Authenticator) ChangeOwnPassword(
	ctx context.Context,
	clientIP netip.Addr,
	name, currentPassword, password string,
	events ...store.AuditEvent,
) (string, error) {
	authenticatedUser, err := a.authenticateUser(ctx, clientIP, name, currentPassword)
	if usererror.IsUserError(err) {
		return "", usererror.Newf("The current password is wrong. An admin can set a new one.")
	} else if err != nil {
		return "", err
	}
	hashedPassword, err := hashPassword(ctx, password)
	if err != nil {
		return "", err
	}
	a.writeMutex.Lock()
	defer a.writeMutex.Unlock()
	user := a.usersByName[authenticatedUser.Name]
	// Do not overwrite a concurrent admin reset after authenticating with the old password.
	if user.SecurityStamp != authenticatedUser.SecurityStamp {
		return "", usererror.Newf("An admin has just changed this user. Sign in again.")
	}
	user.PasswordHash = hashedPassword
	transaction := newTransaction()
	transaction.putUser(&user)
	secret := a.addGrant(transaction, newUserSession(user), SessionLifetime)
	return secret, a.commitTransaction(transaction, events...)
}

// RemoveUser deletes a user, which invalidates the user's sessions.
func (a *Authenticator) RemoveUser(name string, events ...store.AuditEvent) error {
	a.writeMutex.Lock()
	defer a.writeMutex.Unlock()
	user, found := a.usersByName[NormalizeUserName(name)]
	if !found {
		return newUserNotFoundError(name)
	}
	transaction := newTransaction()
	transaction.users[user.Name] = nil
	return a.commitTransaction(transaction, events...)
}
