package auth

import (
	"fmt"
	"hash/maphash"
	"net/netip"
	"sync"
	"time"
)

// rateLimit allows burst failed attempts, then one per interval.
type rateLimit struct {
	burst    int
	interval time.Duration
}

var (
	accountRateLimit = rateLimit{burst: 5, interval: time.Minute}
	ipRateLimit      = rateLimit{burst: 20, interval: 10 * time.Second}
)

// rateLimitSlotCount bounds memory use. Keys map to slots by a randomly seeded hash and slots are never evicted, so
// attempts with many other names cannot reset an account's limit.
const rateLimitSlotCount = 1 << 16

// RateLimitError rejects a sign-in attempt before its credentials are checked.
type RateLimitError struct{ RetryAfter time.Duration }

// GetRetryAfterSeconds returns RetryAfter in seconds, rounded up.
func (e *RateLimitError) GetRetryAfterSeconds() int {
	return int((e.RetryAfter + time.Second - 1) / time.Second)
}

func (e *RateLimitError) Error() string {
	return fmt.Sprintf("Too many attempts have failed. Try again in %d s.", e.GetRetryAfterSeconds())
}

// rateLimiter stores, for each slot, the Unix time in nanoseconds at which its full burst is available again.
type rateLimiter struct {
	seed                  maphash.Seed
	mu                    sync.Mutex
	accountSlots, ipSlots map[uint64]int64
}

func newRateLimiter() *rateLimiter {
	return &rateLimiter{seed: maphash.MakeSeed(), accountSlots: map[uint64]int64{}, ipSlots: map[uint64]int64{}}
}

// reserveAttempt counts an attempt as failed until refundAttempt is called, so concurrent attempts are limited too. If
// account is empty, only the IP limit applies.
func (l *rateLimiter) reserveAttempt(
	now time.Time,
	clientIP netip.Addr,
	account string,
) (refundAttempt func(), err error) {
	clientIP = clientIP.Unmap()
	if clientIP.Is6() { // Limit IPv6 by /64 prefix, the usual allocation for one subscriber.
		clientIP = netip.PrefixFrom(clientIP, 64).Masked().Addr()
	}
	type limitBucket struct {
		rateLimit
		resetNanosBySlot map[uint64]int64
		slot             uint64
	}
	buckets := []limitBucket{
		{
			rateLimit:        ipRateLimit,
			resetNanosBySlot: l.ipSlots,
			slot:             maphash.Comparable(l.seed, clientIP) % rateLimitSlotCount,
		},
	}
	if account != "" {
		buckets = append(buckets, limitBucket{
			rateLimit:        accountRateLimit,
			resetNanosBySlot: l.accountSlots,
			slot:             maphash.String(l.seed, account) % rateLimitSlotCount,
		})
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var retryAfter time.Duration
	for _, bucket := range buckets {
		retryAfter = max(
			retryAfter,
			time.Duration(bucket.resetNanosBySlot[bucket.slot]-now.UnixNano())-time.Duration(
				bucket.burst-1,
			)*bucket.interval,
		)
	}
	if retryAfter > 0 {
		return nil, &RateLimitError{RetryAfter: retryAfter}
	}
	for _, bucket := range buckets {
		bucket.resetNanosBySlot[bucket.slot] = max(bucket.resetNanosBySlot[bucket.slot], now.UnixNano()) + int64(
			bucket.interval,
		)
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, bucket := range buckets {
			bucket.resetNanosBySlot[bucket.slot] -= int64(bucket.interval)
		}
	}, nil
}
