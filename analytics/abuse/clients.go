package abuse

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/analytics/report"
)

const (
	minAccountsPerClient = 3
	// minRequestCount excludes public computers, on which each visitor tries the product once.
	minRequestCount = 5
	// minSequentialShare is the minimum share of a group's accounts that start after all earlier accounts have
	// stopped.
	minSequentialShare = 0.75
	// maxQuartileRatio is the maximum ratio of upper to lower quartile request count at which a group's usage counts
	// as uniform.
	maxQuartileRatio = 1.3
	// minRequestRateRatio is the minimum ratio of a group's median requests per active day to the median of all
	// accounts.
	minRequestRateRatio = 2.5
)

// findSharedClients flags accounts that share a client ID, unless their usage matches an office: concurrent,
// non-uniform and at a normal request rate.
func (d *abuseDetector) findSharedClients() {
	medianDailyRequests := sortMetricValues(d.accounts, getRequestsPerActiveDay).getPercentile(50)
	assignedAccounts := map[*freeAccount]bool{}
	for _, group := range d.groupAccountsByClient() {
		group = slices.DeleteFunc(group, func(account *freeAccount) bool { return assignedAccounts[account] })
		if len(group) < minAccountsPerClient {
			continue
		}
		indicators := listSingleOwnerIndicators(group, medianDailyRequests)
		if indicators == nil {
			d.skippedClientCount++
			continue
		}
		for _, account := range group {
			assignedAccounts[account] = true
		}
		d.addFinding(
			SharedClient,
			fmt.Sprintf(
				"%s share one client id. %s",
				report.FormatPlural(len(group), "free account"),
				strings.Join(indicators, " "),
			),
			group...)
	}
}

// groupAccountsByClient returns the accounts of each shared client ID, largest group first.
func (d *abuseDetector) groupAccountsByClient() (groups [][]*freeAccount) {
	type clientAccountPair struct {
		clientHash uint64
		account    *freeAccount
	}
	var pairs []clientAccountPair
	for _, account := range d.accounts {
		for _, clientHash := range account.clientHashes {
			if clientHash != 0 {
				pairs = append(pairs, clientAccountPair{clientHash: clientHash, account: account})
			}
		}
	}
	slices.SortFunc(pairs, func(a, b clientAccountPair) int { return cmp.Compare(a.clientHash, b.clientHash) })
	for startIndex, endIndex := 0, 1; startIndex < len(pairs); startIndex, endIndex = endIndex, endIndex+1 {
		for endIndex < len(pairs) && pairs[endIndex].clientHash == pairs[startIndex].clientHash {
			endIndex++
		}
		if endIndex-startIndex >= minAccountsPerClient {
			group := make([]*freeAccount, endIndex-startIndex)
			for i := range group {
				group[i] = pairs[startIndex+i].account
			}
			slices.SortFunc(group, compareByFirstRequest)
			groups = append(groups, group)
		}
	}
	slices.SortStableFunc(groups, func(a, b []*freeAccount) int { return len(b) - len(a) })
	return groups
}

func compareByFirstRequest(a, b *freeAccount) int {
	if a.firstRequestMicros != b.firstRequestMicros {
		return cmp.Compare(a.firstRequestMicros, b.firstRequestMicros)
	}
	return cmp.Compare(a.ID, b.ID)
}

func listSingleOwnerIndicators(group []*freeAccount, medianDailyRequests float64) (indicators []string) {
	requestCounts := sortMetricValues(group, getRequestCount)
	if requestCounts.getPercentile(50) < minRequestCount {
		return nil
	}
	sequentialCount := 0
	activeUntilMicros := group[0].lastRequestMicros
	for _, account := range group[1:] {
		if account.firstRequestMicros > activeUntilMicros && activeUntilMicros > 0 {
			sequentialCount++
		}
		activeUntilMicros = max(activeUntilMicros, account.lastRequestMicros)
	}
	if float64(sequentialCount) >= minSequentialShare*float64(len(group)-1) {
		indicators = append(
			indicators,
			fmt.Sprintf(
				"They take turns: %s began only after the earlier ones had stopped.",
				report.FormatCount(sequentialCount),
			),
		)
	}
	quartileIndex := len(requestCounts) / 4
	if lowerQuartile, upperQuartile := requestCounts[quartileIndex], requestCounts[len(requestCounts)-1-quartileIndex]; upperQuartile <= maxQuartileRatio*lowerQuartile {
		indicators = append(
			indicators,
			fmt.Sprintf("Their use is even: most made %s requests.", formatRange(lowerQuartile, upperQuartile)),
		)
	}
	groupDailyRequests := sortMetricValues(group, getRequestsPerActiveDay).getPercentile(50)
	if groupDailyRequests >= minRequestRateRatio*medianDailyRequests {
		indicators = append(
			indicators,
			fmt.Sprintf(
				"Each makes about %s requests on an active day, where %s is usual.",
				report.FormatCompact(groupDailyRequests),
				report.FormatCompact(medianDailyRequests),
			),
		)
	}
	return indicators
}

func formatRange(low, high float64) string {
	lowText := report.FormatCompact(low)
	highText := report.FormatCompact(high)
	if lowText == highText {
		return lowText
	}
	return lowText + " to " + highText
}
