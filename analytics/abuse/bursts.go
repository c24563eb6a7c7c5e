package abuse

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"tokenmargin/analytics/margin"
	"tokenmargin/analytics/report"
)

const (
	burstWindowMicros = 3 * hourMicros
	minBurstSize      = 5
	// Signups are similar if their first 24 hours fall in the same bucket of a logarithmic grid with these ratios
	// between bucket boundaries.
	requestBucketRatio, promptBucketRatio = 2, 1.25
	// A burst has at least minBurstExcessRatio times the expected number of similar signups, and would occur by chance
	// in at most maxFalsePositiveRate of all periods.
	minBurstExcessRatio, maxFalsePositiveRate = 5, 0.05
)

func getFirstDayRequestCount(account *freeAccount) float64 {
	return float64(account.firstDayRequestCount)
}
func getFirstDayMeanPromptTokens(account *freeAccount) float64 {
	return float64(account.firstDayPromptTokens / account.firstDayRequestCount)
}

// findBursts flags signups that are close in time and have similar usage. A product launch also causes many signups,
// but with the usual distribution of usage, which is the baseline for the test.
func (d *abuseDetector) findBursts() {
	var signups []*freeAccount
	for _, account := range d.accounts {
		_, hasSignedUp := margin.FindFirstDay(d.Scope, account.Account)
		if hasSignedUp && account.firstRequestMicros != 0 && account.DailyUsage[0].Day >= d.From &&
			d.isFreeOnDay(account, account.DailyUsage[0].Day) {
			signups = append(signups, account)
		}
	}
	slices.SortFunc(signups, compareByFirstRequest)
	// Use four grids offset by half a bucket, so that no bucket boundary splits a burst in all of them.
	burstSets := make(disjointSet, len(signups))
	for _, gridOffset := range [][2]float64{{0, 0}, {0, 0.5}, {0.5, 0}, {0.5, 0.5}} {
		signupsByBucket := map[[2]int32][]int{}
		for i, account := range signups {
			if account.firstDayRequestCount >= minRequestCount {
				bucket := [2]int32{
					int32(math.Log(getFirstDayRequestCount(account))/math.Log(requestBucketRatio) + gridOffset[0]),
					int32(math.Log1p(getFirstDayMeanPromptTokens(account))/math.Log(promptBucketRatio) + gridOffset[1]),
				}
				signupsByBucket[bucket] = append(signupsByBucket[bucket], i)
			}
		}
		for _, similarIndexes := range signupsByBucket {
			burstSets.mergeBursts(signups, similarIndexes)
		}
	}
	burstsByRoot := map[int][]*freeAccount{}
	for i, account := range signups {
		if burstSets[i] != 0 {
			burstsByRoot[burstSets.findRoot(i)] = append(burstsByRoot[burstSets.findRoot(i)], account)
		}
	}
	for i := range signups {
		if burst := burstsByRoot[i]; burst != nil {
			d.addFinding(SignupBurst, d.describeBurst(burst), burst...)
		}
	}
}

// disjointSet is a union-find structure over signups. Each element is 1 + the index of its parent, or 0 if it is in no
// set.
type disjointSet []int

func (s disjointSet) findRoot(i int) int {
	if s[i] == 0 {
		s[i] = i + 1
	}
	for s[i] != i+1 {
		s[i] = s[s[i]-1]
		i = s[i] - 1
	}
	return i
}

// mergeBursts slides a window of burstWindowMicros over the signups of one bucket and merges those that form a burst.
func (s disjointSet) mergeBursts(signups []*freeAccount, similarIndexes []int) {
	endIndex := 0
	mergedUntil := 0
	for startIndex, firstIndex := range similarIndexes {
		windowEndMicros := signups[firstIndex].firstRequestMicros + burstWindowMicros
		for endIndex < len(similarIndexes) && signups[similarIndexes[endIndex]].firstRequestMicros <= windowEndMicros {
			endIndex++
		}
		similarCount := endIndex - startIndex
		if similarCount < minBurstSize {
			continue
		}
		signupCount := sort.Search(len(signups), func(i int) bool {
			return signups[i].firstRequestMicros > windowEndMicros
		}) - firstIndex
		expectedCount := float64(signupCount) * float64(
			len(similarIndexes)-similarCount+1,
		) / float64(len(signups)-signupCount+1)
		// Subtract 1 because the window starts at the first signup, which is therefore not a random event.
		if float64(similarCount) < minBurstExcessRatio*expectedCount ||
			computePoissonProbability(similarCount-1, expectedCount)*float64(len(signups)) > maxFalsePositiveRate {
			continue
		}
		for _, i := range similarIndexes[max(startIndex, mergedUntil):endIndex] {
			root := s.findRoot(firstIndex)
			s[s.findRoot(i)] = root + 1
		}
		mergedUntil = endIndex
	}
}

// computePoissonProbability returns P(X = n). For n far above mean, this approximates P(X >= n).
func computePoissonProbability(n int, mean float64) float64 {
	logFactorial, _ := math.Lgamma(float64(n + 1))
	return math.Exp(float64(n)*math.Log(mean) - mean - logFactorial)
}

func (d *abuseDetector) describeBurst(burst []*freeAccount) string {
	requestCounts := sortMetricValues(burst, getFirstDayRequestCount)
	promptSizes := sortMetricValues(burst, getFirstDayMeanPromptTokens)
	lastIndex := len(burst) - 1
	return fmt.Sprintf(
		"%s began within %s on %s and behaved alike: %s requests each in their first 24 hours, with prompts of %s tokens on average.",
		report.FormatPlural(len(burst), "new account"),
		formatDuration(max(secondMicros, burst[lastIndex].firstRequestMicros-burst[0].firstRequestMicros)),
		time.UnixMicro(burst[0].firstRequestMicros).
			In(d.Config.Zone).
			Format("2 Jan 2006"),
		formatRange(requestCounts[0], requestCounts[lastIndex]),
		formatRange(promptSizes[0], promptSizes[lastIndex]),
	)
}
