package abuse

import (
	"slices"
	"time"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/usage"
)

const (
	secondMicros = int64(time.Second / time.Microsecond)
	minuteMicros = 60 * secondMicros
	hourMicros   = 60 * minuteMicros

	// minIdleMicros is the shortest gap between requests in which a person could have slept.
	minIdleMicros = 3 * hourMicros
	// maxIntervalRatio is the maximum ratio between consecutive intervals that counts as regular.
	maxIntervalRatio = 1.5
	// minEqualIntervalCount is the number of consecutive equal intervals that timestamp rounding cannot explain.
	minEqualIntervalCount = 60
)

// requestActivity holds statistics of an account's individual requests.
type requestActivity struct {
	// Timestamps of the first and last request, or 0 if there is none.
	firstRequestMicros, lastRequestMicros int64
	// activeSinceMicros is the end of the latest idle gap; maxActiveMicros is the longest time without one.
	activeSinceMicros, maxActiveMicros int64
	// clientHashes holds the hashes of the first four distinct client IDs.
	clientHashes [4]uint64
	lastTaskHash uint64
	// costly is nil until a request is costly or belongs to a task.
	costly   *costlyUsage
	userHash uint32
	// intervalCount counts the intervals that follow another. regularIntervalCount counts those within
	// maxIntervalRatio of the previous one, and regularIntervalSeconds is their sum.
	intervalCount, regularIntervalCount        int32
	lastCountedSeconds, regularIntervalSeconds float32
	// equalIntervalCount is the number of consecutive repeats of lastIntervalSeconds, including intervals that were
	// not counted.
	equalIntervalCount               int32
	lastIntervalSeconds              float32
	maxPromptTokens, maxOutputTokens float32
	// Totals for the 24 hours from the first request.
	firstDayRequestCount, firstDayPromptTokens float32
	checkedDay                                 calendar.Day
	isFreeDay, hasMultipleUsers                bool
}

// scanRequests reads the period's requests in one pass.
func (d *abuseDetector) scanRequests() error {
	byLedgerAccount := make(map[*ledger.Account]*freeAccount, len(d.accounts))
	for _, account := range d.accounts {
		byLedgerAccount[account.Account] = account
		account.checkedDay = -1
	}
	var accountsByPayer []*freeAccount
	paidSentinel := new(freeAccount)
	const requiredFields = usage.FieldSet(1<<usage.ClientID | 1<<usage.UserID | 1<<usage.TaskID | 1<<usage.ReasoningTokens)
	return d.ScanRequests(d.ctx, d.From, d.Until, requiredFields, func(request *ledger.Request) {
		if !request.Account.IsCustomer() {
			return
		}
		for len(accountsByPayer) <= request.Payer.Index {
			accountsByPayer = append(accountsByPayer, nil)
		}
		account := accountsByPayer[request.Payer.Index]
		if account == nil {
			account = byLedgerAccount[request.Account]
			if account == nil {
				account = paidSentinel
			}
			accountsByPayer[request.Payer.Index] = account
		}
		if account == paidSentinel {
			return
		}
		if account.checkedDay != request.Day {
			account.checkedDay, account.isFreeDay = request.Day, d.isFreeOnDay(account, request.Day)
		}
		if account.isFreeDay {
			d.recordRequest(account, request)
		}
	})
}

func (d *abuseDetector) isFreeOnDay(account *freeAccount, day calendar.Day) bool {
	intervals := account.Intervals
	for day >= intervals[0].Until {
		intervals = intervals[1:]
	}
	plan, _ := intervals[0].Plan.FindVersion(day)
	return intervals[0].IsFree(plan) && (d.Plan == "" || d.Plan == plan.Name)
}

func (d *abuseDetector) recordRequest(account *freeAccount, request *ledger.Request) {
	if request.ClientHash != 0 {
		d.hasClientID = true
		i := slices.IndexFunc(account.clientHashes[:], func(clientHash uint64) bool {
			return clientHash == request.ClientHash || clientHash == 0
		})
		if i >= 0 {
			account.clientHashes[i] = request.ClientHash
		}
	}
	if request.IsAggregate || request.CoreCounts[usage.Requests] > 1 {
		d.aggregatedRequestCount += request.CoreCounts[usage.Requests]
		return
	}
	if request.IsPart() {
		return
	}
	if userHash := uint32(request.UserHash); userHash != 0 {
		account.userHash, account.hasMultipleUsers = userHash, account.hasMultipleUsers ||
			account.userHash != 0 && account.userHash != userHash
	}
	isSameTask := request.TaskHash != 0 && request.TaskHash == account.lastTaskHash
	account.lastTaskHash = request.TaskHash
	d.hasTaskID = d.hasTaskID || request.TaskHash != 0
	account.recordTimestamp(request.Micros, isSameTask)
	promptTokens := request.GetPromptTokens()
	account.maxPromptTokens = max(account.maxPromptTokens, float32(promptTokens))
	account.maxOutputTokens = max(account.maxOutputTokens, float32(request.CoreCounts[usage.OutputTokens]))
	if request.Micros-account.firstRequestMicros < 24*hourMicros {
		account.firstDayRequestCount++
		account.firstDayPromptTokens += float32(promptTokens)
	}
	account.recordCostlyRequest(request, isSameTask)
}

func (a *requestActivity) recordTimestamp(timestampMicros int64, isSameTask bool) {
	previousMicros := a.lastRequestMicros
	intervalMicros := timestampMicros - a.lastRequestMicros
	a.lastRequestMicros = timestampMicros
	if previousMicros == 0 {
		a.firstRequestMicros = timestampMicros
	}
	if intervalMicros >= minIdleMicros {
		a.activeSinceMicros = timestampMicros
	}
	a.maxActiveMicros = max(a.maxActiveMicros, timestampMicros-a.activeSinceMicros)
	// The application schedules the steps of a task, so their intervals are regular for every user.
	// Requests within one second count as one action.
	if isSameTask || intervalMicros > 2*minIdleMicros || intervalMicros < secondMicros {
		return
	}
	intervalSeconds := float32(intervalMicros) / float32(secondMicros)
	a.equalIntervalCount++
	if intervalSeconds != a.lastIntervalSeconds {
		a.equalIntervalCount = 0
		a.lastIntervalSeconds = intervalSeconds
	}
	if a.equalIntervalCount < minEqualIntervalCount &&
		intervalMicros < getMinSignificantInterval(previousMicros, timestampMicros) {
		return
	}
	if a.lastCountedSeconds > 0 {
		a.intervalCount++
		if intervalSeconds <= a.lastCountedSeconds*maxIntervalRatio &&
			a.lastCountedSeconds <= intervalSeconds*maxIntervalRatio {
			a.regularIntervalCount++
			a.regularIntervalSeconds += intervalSeconds
		}
	}
	a.lastCountedSeconds = intervalSeconds
}

// getMinSignificantInterval returns 5 times the apparent timestamp resolution, because rounded timestamps make shorter
// intervals look equal for every user.
func getMinSignificantInterval(fromMicros, toMicros int64) (minIntervalMicros int64) {
	for _, resolutionMicros := range [...]int64{secondMicros, minuteMicros, hourMicros} {
		if toMicros%resolutionMicros != 0 || fromMicros%resolutionMicros != 0 {
			break
		}
		minIntervalMicros = 5 * resolutionMicros
	}
	return minIntervalMicros
}
