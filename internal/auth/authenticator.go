package auth

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"sync"
	"time"

	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

// SecretKind is the type of credential that a secret represents.
type SecretKind string

// SecretKind values.
const (
	Key     SecretKind = "key"
	Link    SecretKind = "link"
	Session SecretKind = "session"
)

// Lifetimes of sign-in links and sessions. API keys are valid until revoked.
const (
	LinkLifetime    = 24 * time.Hour
	SessionLifetime = 30 * 24 * time.Hour
)

const kindGrant = "grant"

// Grant is the authorization attached to a secret. Secrets are long and random, so an unsalted SHA-256 hash is
// sufficient.
type Grant struct {
	Principal
	Kind      SecretKind `json:"kind"`
	Hash      string     `json:"hash"`
	CreatedAt time.Time  `json:"created"`
	ExpiresAt time.Time  `json:"expires,omitzero"`
	// Parent is the hash of the API key, or the SecurityStamp of the user, that created the session. The session is
	// invalid once that key or stamp no longer exists.
	Parent string `json:"parent,omitempty"`
}

// isStored is false for grants created by AddInMemoryAdminKey, which are not persisted.
func (grant Grant) isStored() bool { return !grant.CreatedAt.IsZero() }

// Authenticator holds the users and grants of one data directory. It is safe for concurrent use.
// Methods that accept audit events commit them in the same transaction as their change.
type Authenticator struct {
	store         *store.Store
	now           func() time.Time
	signInLimiter *rateLimiter

	// writeMutex is held for the duration of a store write; mu is write-locked only while a map is modified, so
	// VerifySecret never waits for disk I/O. Holding either lock is sufficient to read the maps.
	writeMutex   sync.Mutex
	mu           sync.RWMutex
	grantsByHash map[string]Grant
	usersByName  map[string]User
}

// Open loads the stored users and grants.
func Open(ctx context.Context, store *store.Store, now func() time.Time) (*Authenticator, error) {
	authenticator := &Authenticator{
		store:         store,
		now:           now,
		signInLimiter: newRateLimiter(),
		grantsByHash:  map[string]Grant{},
		usersByName:   map[string]User{},
	}
	return authenticator, authenticator.loadUsersAndGrants(ctx)
}

func hashSecret(secret string) string {
	digest := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(digest[:])
}

// AddInMemoryAdminKey registers secret as an admin API key for the lifetime of the process.
func (a *Authenticator) AddInMemoryAdminKey(name, secret string) {
	a.writeMutex.Lock()
	defer a.writeMutex.Unlock()
	grant := Grant{Name: name, Role: Admin, Kind: Key, Hash: hashSecret(secret)}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.grantsByHash[grant.Hash] = grant
}

// VerifySecret returns the principal of secret if it has a valid grant of the given kind.
func (a *Authenticator) VerifySecret(kind SecretKind, secret string) (Principal, bool) {
	secretHash := hashSecret(secret)
	a.mu.RLock()
	defer a.mu.RUnlock()
	if grant, found := a.grantsByHash[secretHash]; found && secret != "" && grant.Kind == kind && a.isValid(grant) {
		return grant.Principal, true
	}
	return Principal{}, false
}

func (a *Authenticator) isExpired(grant Grant) bool {
	return !grant.ExpiresAt.IsZero() && !a.now().Before(grant.ExpiresAt)
}

func (a *Authenticator) isValid(grant Grant) bool {
	switch {
	case a.isExpired(grant):
		return false
	case grant.IsUser:
		user, found := a.usersByName[grant.Name]
		return found && user.SecurityStamp == grant.Parent
	}
	_, hasParent := a.grantsByHash[grant.Parent]
	return grant.Parent == "" || hasParent
}

// issueGrant stores grant and returns its secret. The caller must hold g.writeMutex.
func (a *Authenticator) issueGrant(grant Grant, lifetime time.Duration, events ...store.AuditEvent) (string, error) {
	transaction := newTransaction()
	secret := a.addGrant(transaction, grant, lifetime)
	return secret, a.commitTransaction(transaction, events...)
}

// CreateKey creates an API key and returns its secret. Only the hash is stored, so the secret cannot be retrieved
// later.
func (a *Authenticator) CreateKey(name string, role Role, events ...store.AuditEvent) (string, error) {
	a.writeMutex.Lock()
	defer a.writeMutex.Unlock()
	var userErrors usererror.List
	name = strings.TrimSpace(name)
	if name == "" || len(name) > 100 {
		userErrors.AddErrorf("give the key a name of up to 100 characters that says where it is used")
	}
	if !slices.Contains(Roles, role) {
		userErrors.AddErrorf("role is %q; use admin, viewer, ingest or allowance", role)
	}
	for _, grant := range a.grantsByHash {
		if grant.Kind == Key && grant.Name == name {
			userErrors.AddErrorf("a key is named %q already; revoke it or choose another name", name)
		}
	}
	if len(userErrors) > 0 {
		return "", userErrors
	}
	return a.issueGrant(Grant{Name: name, Role: role, Kind: Key}, 0, events...)
}

// ListKeys returns the stored API keys, oldest first.
func (a *Authenticator) ListKeys() (keys []Grant) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	for _, grant := range a.grantsByHash {
		if grant.Kind == Key && grant.isStored() {
			keys = append(keys, grant)
		}
	}
	slices.SortFunc(keys, func(a, b Grant) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return keys
}

// RevokeKey deletes the named key, which invalidates the sessions created with it.
func (a *Authenticator) RevokeKey(name string, events ...store.AuditEvent) error {
	a.writeMutex.Lock()
	defer a.writeMutex.Unlock()
	transaction := newTransaction()
	a.deleteGrants(transaction, func(grant Grant) bool {
		return grant.Kind == Key && grant.Name == name && grant.isStored()
	})
	if len(transaction.grants) == 0 {
		return usererror.Newf("no key is named %q; `tokenmargin keys` lists them", name)
	}
	return a.commitTransaction(transaction, events...)
}
