package generator

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/usage"
)

// shardCount is the number of customer groups per day. Each has an independent random stream, so groups can be
// generated in any order.
const shardCount = 64

// session is a conversation or task before it is expanded into requests.
type session struct {
	startMicros int64 // Unix time.
	seed        uint64
	customer    *customer
	phase       *planPhase
	sessionOverride
}

// IterateRecords yields every request in order of session start time, unless Config.ShouldShuffle is set. It keeps at
// most one day's sessions in memory. The record is valid only during the call to yield.
func (c *Company) IterateRecords(yield func(*usage.Record) bool) {
	generator := newRequestGenerator(c, yield)
	var sessions []session
	if c.config.ShouldShuffle {
		for _, dayShardIndex := range rand.New(rand.NewPCG(c.config.Seed, 1)).Perm(int(c.untilDay-c.firstDay) * shardCount) {
			sessions = c.appendSessions(
				sessions[:0],
				c.firstDay+calendar.Day(dayShardIndex/shardCount),
				dayShardIndex%shardCount,
			)
			if !generator.generateSessions(sessions) {
				return
			}
		}
		return
	}
	for day := c.firstDay; day < c.untilDay; day++ {
		sessions = sessions[:0]
		for shard := range shardCount {
			sessions = c.appendSessions(sessions, day, shard)
		}
		slices.SortFunc(sessions, func(a, b session) int { return cmp.Compare(a.startMicros, b.startMicros) })
		if !generator.generateSessions(sessions) {
			return
		}
	}
}

// appendSessions appends the sessions of shard on day. It samples one Poisson process over the customers' concatenated
// expected session counts, so each customer gets a Poisson count and inactive customers consume no random numbers.
func (c *Company) appendSessions(sessions []session, day calendar.Day, shard int) []session {
	random := rand.New(rand.NewPCG(c.config.Seed, uint64(day)*shardCount+uint64(shard)+2))
	activityFactor := c.activityScale * getWeekdayFactor(day)
	dayStartMicros := day.ToTime().UnixMicro()
	if shard == 0 {
		sessions = append(sessions, c.injectedSessionsByDay[day]...)
	}
	nextArrival := random.ExpFloat64()
	for i := len(c.customers) * shard / shardCount; i < len(c.customers)*(shard+1)/shardCount; i++ {
		account := &c.customers[i]
		phase := account.findPhase(day)
		if phase == nil {
			continue
		}
		for nextArrival -= activityFactor * c.estimateDailySessions(phase, day); nextArrival < 0; nextArrival += random.ExpFloat64() {
			sessions = append(sessions, session{
				startMicros:     dayStartMicros + sampleTimeOfDay(random).Microseconds(),
				seed:            random.Uint64(),
				customer:        account,
				phase:           phase,
				sessionOverride: sessionOverride{},
			})
		}
	}
	return sessions
}

// sampleTimeOfDay returns an offset from midnight that peaks at 15:00 UTC, when European and American working hours
// overlap.
func sampleTimeOfDay(random *rand.Rand) time.Duration {
	const dayDuration = 24 * time.Hour
	offset := 15*time.Hour + time.Duration(random.NormFloat64()*4.5*float64(time.Hour))
	return ((offset + 2*dayDuration) % dayDuration).Truncate(time.Millisecond)
}
