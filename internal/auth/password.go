package auth

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/crypto/argon2"

	"tokenmargin/internal/usererror"
)

// Password length limits, in characters.
const (
	MinPasswordLength = 12
	maxPasswordLength = 1024
)

// passwordHash holds the argon2id parameters and digest. They are stored together so that the cost parameters can be
// increased without invalidating existing passwords.
type passwordHash struct {
	memoryKiB, iterations uint32
	parallelism           uint8
	salt, digest          []byte
}

const costFormat = "m=%d,t=%d,p=%d"

func newPasswordHash() passwordHash {
	return passwordHash{
		memoryKiB:   19 << 10,
		iterations:  2,
		parallelism: 1,
		salt:        []byte(rand.Text()),
		digest:      make([]byte, 32),
	}
}

// String returns the hash in the standard PHC string format.
func (h passwordHash) String() string {
	encodeBase64 := base64.RawStdEncoding.EncodeToString
	return fmt.Sprintf(
		"$argon2id$v=19$"+costFormat+"$%s$%s",
		h.memoryKiB,
		h.iterations,
		h.parallelism,
		encodeBase64(h.salt),
		encodeBase64(h.digest),
	)
}

func parsePasswordHash(text string) (hash passwordHash, ok bool) {
	encodedFields, hasPrefix := strings.CutPrefix(text, "$argon2id$v=19$")
	parts := strings.Split(encodedFields, "$")
	if !hasPrefix || len(parts) != 3 {
		return hash, false
	}
	_, err := fmt.Sscanf(parts[0], costFormat, &hash.memoryKiB, &hash.iterations, &hash.parallelism)
	if err == nil {
		hash.salt, err = base64.RawStdEncoding.DecodeString(parts[1])
	}
	if err == nil {
		hash.digest, err = base64.RawStdEncoding.DecodeString(parts[2])
	}
	return hash, err == nil && hash.iterations > 0 && hash.parallelism > 0 && len(hash.digest) > 0
}

// hashSemaphore allows one hash computation at a time, which bounds the memory and CPU that unauthenticated requests
// can consume.
var hashSemaphore = make(chan struct{}, 1)

func (h passwordHash) deriveKey(ctx context.Context, password string) ([]byte, error) {
	select {
	case hashSemaphore <- struct{}{}:
		defer func() { <-hashSemaphore }()
		return argon2.IDKey(
			[]byte(password),
			h.salt,
			h.iterations,
			h.memoryKiB,
			h.parallelism,
			uint32(len(h.digest)),
		), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func validateNewPassword(password string) error {
	if length := utf8.RuneCountInString(password); length < MinPasswordLength || length > maxPasswordLength {
		return usererror.Newf(
			"the password has %d characters; give one of %d to %d",
			length,
			MinPasswordLength,
			maxPasswordLength,
		)
	}
	return nil
}

func hashPassword(ctx context.Context, password string) (_ string, err error) {
	if err := validateNewPassword(password); err != nil {
		return "", err
	}
	hash := newPasswordHash()
	hash.digest, err = hash.deriveKey(ctx, password)
	if err != nil {
		return "", err
	}
	return hash.String(), nil
}

// verifyPassword reports whether password matches storedHash. If storedHash is empty or invalid, it still computes a
// hash, to take the same time, and returns false.
func verifyPassword(ctx context.Context, storedHash, password string) (bool, error) {
	hash, hasHash := parsePasswordHash(storedHash)
	if !hasHash {
		hash = newPasswordHash()
	}
	digest, err := hash.deriveKey(ctx, password)
	return subtle.ConstantTimeCompare(digest, hash.digest) == 1 && hasHash, err
}
