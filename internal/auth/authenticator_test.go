package auth

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tokenmargin/internal/store"
)

const testPassword = "correct horse battery"

var testClientIP = netip.MustParseAddr("192.0.2.1")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newTestAuthenticator(t *testing.T) (*Authenticator, *time.Time) {
	store := must(store.Open(t.TempDir(), store.Options{}))
	t.Cleanup(func() { _ = store.Close() })
	now := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	authenticator := must(Open(t.Context(), store, func() time.Time { return now }))
	if err := authenticator.AddUser(t.Context(), "Ann", Admin, testPassword); err != nil {
		t.Fatal(err)
	}
	return authenticator, &now
}

func TestInvalidRoleErrorListsEveryRole(t *testing.T) {
	_, err := new(Authenticator).CreateKey("gateway", "owner")
	for _, role := range Roles {
		if err == nil || !strings.Contains(err.Error(), string(role)) {
			t.Errorf("error = %v, expected it to list the role %s", err, role)
		}
	}
}

func TestPasswordHashVerification(t *testing.T) {
	// Test vector from the argon2 reference implementation.
	const referenceHash = "$argon2id$v=19$m=65536,t=2,p=1$c29tZXNhbHQ$CTFhFdXPJO1aFaMaO6Mm5c8y7cJHAph8ArZWb2GRPPc"
	generatedHash := must(hashPassword(t.Context(), testPassword))
	for _, testCase := range []struct {
		storedHash, inputPassword string
		expected                  bool
	}{
		{referenceHash, "password", true},
		{generatedHash, testPassword, true},
		{generatedHash, testPassword + " ", false},
		{"", "", false},
		{"$argon2id$v=19$m=8,t=1,p=1$$", "", false},
	} {
		actual := must(verifyPassword(t.Context(), testCase.storedHash, testCase.inputPassword))
		if actual != testCase.expected {
			t.Errorf("%q against %q: actual %t", testCase.inputPassword, testCase.storedHash, actual)
		}
	}
	if generatedHash == must(hashPassword(t.Context(), testPassword)) {
		t.Error("two hashes of one password share a salt")
	}
}

func TestSessionRevocationTriggers(t *testing.T) {
	for name, revokeSession := range map[string]func(*testing.T, *Authenticator, *time.Time) error{
		"a new role": func(t *testing.T, authenticator *Authenticator, _ *time.Time) error {
			return authenticator.UpdateUser(t.Context(), "ann", Viewer, "")
		},
		"a new password": func(t *testing.T, authenticator *Authenticator, _ *time.Time) error {
			return authenticator.UpdateUser(t.Context(), "ann", "", testPassword)
		},
		"signing everyone out": func(_ *testing.T, authenticator *Authenticator, _ *time.Time) error {
			return authenticator.RevokeAllSessions()
		},
		"removal, even if the name is used again": func(t *testing.T, authenticator *Authenticator, _ *time.Time) error {
			return errors.Join(authenticator.RemoveUser("ANN"), authenticator.AddUser(t.Context(), "ann", Admin, testPassword))
		},
		"thirty days": func(_ *testing.T, _ *Authenticator, now *time.Time) error {
			*now = now.AddDate(0, 0, 30)
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			authenticator, now := newTestAuthenticator(t)
			session := must(authenticator.SignInWithPassword(t.Context(), testClientIP, " ANN ", testPassword))
			assertPrincipal := func(expected Principal) {
				for _, authenticator := range []*Authenticator{
					authenticator,
					must(Open(t.Context(), authenticator.store, authenticator.now)),
				} {
					principal, isValid := authenticator.VerifySecret(Session, session)
					if principal != expected || isValid != expected.IsUser {
						t.Fatalf("the session is %+v's, expected %+v", principal, expected)
					}
				}
			}
			assertPrincipal(Principal{"ann", Admin, true})
			if err := revokeSession(t, authenticator, now); err != nil {
				t.Fatal(err)
			}
			assertPrincipal(Principal{})
		})
	}
}

func TestRevokingKeyInvalidatesItsSessions(t *testing.T) {
	authenticator, _ := newTestAuthenticator(t)
	if _, err := authenticator.SignIn(testClientIP, must(authenticator.CreateKey("gateway", Ingest))); err == nil {
		t.Error("an ingest key signed in")
	}
	session := must(authenticator.SignIn(testClientIP, must(authenticator.CreateKey("board", Viewer))))
	_, isValidAsKey := authenticator.VerifySecret(Key, session)
	_, isValidBefore := authenticator.VerifySecret(Session, session)
	err := authenticator.RevokeKey("board")
	_, isValidAfter := authenticator.VerifySecret(Session, session)
	if err != nil || isValidAsKey || !isValidBefore || isValidAfter {
		t.Errorf("valid as a key %t, before %t, after %t: %v", isValidAsKey, isValidBefore, isValidAfter, err)
	}
}

func TestRateLimitIsIdenticalForKnownAndUnknownUsers(t *testing.T) {
	authenticator, now := newTestAuthenticator(t)
	errorTextByName := map[string]string{}
	for _, name := range []string{"ann", "nobody"} {
		for i := range 6 { // Each attempt uses a different client IP.
			_, err := authenticator.SignInWithPassword(
				t.Context(),
				netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}),
				name,
				"a wrong guess",
			)
			rateLimitError, isRateLimited := errors.AsType[*RateLimitError](err)
			if isRateLimited != (i == 5) || isRateLimited && rateLimitError.RetryAfter != time.Minute {
				t.Fatalf("guess %d at %s: %v", i+1, name, err)
			}
			errorTextByName[name] += err.Error()
		}
		_, err := authenticator.SignInWithPassword(t.Context(), testClientIP, name, testPassword)
		if !errors.As(err, new(*RateLimitError)) {
			t.Errorf("the right password was looked at during the wait: %v", err)
		}
		// Reset, because two names map to the same slot with probability 1/65,536.
		authenticator.signInLimiter = newRateLimiter()
	}
	if errorTextByName["ann"] != errorTextByName["nobody"] {
		t.Errorf("the answers differ: %q", errorTextByName)
	}
	*now = now.Add(time.Minute)
	for range 6 { // Successful sign-ins do not count against the limit.
		must(authenticator.SignInWithPassword(t.Context(), testClientIP, "ann", testPassword))
	}
}

func TestRateLimiterBoundsAttemptsAndMemory(t *testing.T) {
	limiter := newRateLimiter()
	now := time.Unix(1_800_000_000, 0)
	var allowedCount atomic.Int64
	var waitGroup sync.WaitGroup
	for i := range 100 { // Concurrent attempts from one /64 prefix.
		waitGroup.Go(func() {
			if _, err := limiter.reserveAttempt(now, netip.MustParseAddr(fmt.Sprint("2001:db8::", i)), ""); err == nil {
				allowedCount.Add(1)
			}
		})
	}
	waitGroup.Wait()
	if allowedCount.Load() != 20 {
		t.Errorf("%d guesses of one network were admitted, expected 20", allowedCount.Load())
	}

	limiter = newRateLimiter()
	for range 5 {
		must(limiter.reserveAttempt(now, testClientIP, "ann"))
	}
	for i := range 300_000 {
		_, _ = limiter.reserveAttempt(now, netip.AddrFrom4([4]byte{
			10,
			byte(i >> 16),
			byte(i >> 8),
			byte(i),
		}), fmt.Sprint(i))
	}
	if _, err := limiter.reserveAttempt(now, netip.MustParseAddr("192.0.2.2"), "ann"); err == nil {
		t.Error("a flood of other names cleared an account's debt")
	}
	if n := len(limiter.accountSlots) + len(limiter.ipSlots); n > 2*65_536 {
		t.Errorf("the throttle holds %d entries", n)
	}
	if _, err := limiter.reserveAttempt(now.Add(5*time.Minute), testClientIP, "ann"); err != nil {
		t.Errorf("after the wait: %v", err)
	}
}
