package auth

import (
	"context"
	"crypto/rand"
	"maps"
	"strings"
	"time"

	"tokenmargin/internal/store"
	"tokenmargin/internal/store/manifest"
)

// transaction is a set of changes to users and grants. A nil value deletes its key.
type transaction struct {
	users  map[string]*User
	grants map[string]*Grant
}

func newTransaction() transaction {
	return transaction{users: map[string]*User{}, grants: map[string]*Grant{}}
}

// putUser stores user with a new SecurityStamp, which invalidates the user's sessions.
func (t transaction) putUser(user *User) {
	user.SecurityStamp = rand.Text()
	t.users[user.Name] = user
}

// addGrant adds grant to the transaction, deletes expired grants and returns the new secret. The caller must hold
// g.writeMutex.
func (a *Authenticator) addGrant(transaction transaction, grant Grant, lifetime time.Duration) string {
	a.deleteGrants(transaction, a.isExpired)
	secret := "tm_" + strings.ToLower(rand.Text())
	grant.Hash = hashSecret(secret)
	grant.CreatedAt = a.now().UTC()
	if lifetime > 0 {
		grant.ExpiresAt = grant.CreatedAt.Add(lifetime)
	}
	transaction.grants[grant.Hash] = &grant
	return secret
}

// deleteGrants adds a deletion to the transaction for each grant that satisfies isMatch. The caller must hold
// g.writeMutex.
func (a *Authenticator) deleteGrants(transaction transaction, isMatch func(Grant) bool) {
	for hash, grant := range a.grantsByHash {
		if isMatch(grant) {
			transaction.grants[hash] = nil
		}
	}
}

// commitTransaction persists the changes and audit events, then applies the changes to the in-memory maps. The caller
// must hold g.writeMutex.
func (a *Authenticator) commitTransaction(transaction transaction, events ...store.AuditEvent) error {
	rows := append(buildRows(kindUser, transaction.users), buildRows(kindGrant, transaction.grants)...)
	err := a.store.PutValues(rows, events...)
	if err != nil {
		// The commit may have been persisted despite the error. Reload, so that a key audited as revoked is not
		// accepted.
		_ = a.loadUsersAndGrants(context.Background()) // Report the commit error, not the reload error.
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	applyValues(a.usersByName, transaction.users)
	applyValues(a.grantsByHash, transaction.grants)
	return nil
}

func buildRows[T any](kind string, values map[string]*T) (rows []manifest.Entry) {
	for key, value := range values {
		row := manifest.Entry{Kind: kind, Key: key}
		if value != nil { // Assigning a nil pointer would make row.Value a non-nil interface.
			row.Value = value
		}
		rows = append(rows, row)
	}
	return rows
}

func applyValues[T any](target map[string]T, values map[string]*T) {
	for key, value := range values {
		if value == nil {
			delete(target, key)
		} else {
			target[key] = *value
		}
	}
}

// loadUsersAndGrants replaces the users and persisted grants in memory with those in the manifest.
func (a *Authenticator) loadUsersAndGrants(ctx context.Context) error {
	grants, err := a.store.ListValues[Grant](ctx, kindGrant)
	if err != nil {
		return err
	}
	users, err := a.store.ListValues[User](ctx, kindUser)
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.grantsByHash, func(_ string, grant Grant) bool { return grant.isStored() })
	for _, grant := range grants {
		a.grantsByHash[grant.Hash] = grant
	}
	clear(a.usersByName)
	for _, user := range users {
		a.usersByName[user.Name] = user
	}
	return nil
}
