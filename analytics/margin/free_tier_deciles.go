package margin

import (
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// initialWindowDays is the period after signup over which costs are compared. Averaged over all free days, signups
// that never convert would appear cheap only because their usage declines.
const initialWindowDays = 14

// SignupDecile is one decile of signups, ranked by COGS per free day.
type SignupDecile struct {
	Rank           int          `json:"decile"`
	MinDailyCOGS   money.Amount `json:"from" label:"COGS a day, from"`
	MaxDailyCOGS   money.Amount `json:"to" label:"COGS a day, to"`
	SignupCount    int          `json:"signups"`
	ConvertedCount int          `json:"converted"`
	ConversionRate report.Share `json:"conversion_rate"`
}

// ComputeConversionByCost ranks the signups observed for at least initialWindowDays by their daily COGS in that
// window. Signups with equal cost share a decile. Unpriced signups are excluded.
func ComputeConversionByCost(scope *analytics.Scope) (deciles []SignupDecile) {
	type signupCost struct {
		dailyCOGS   money.Amount
		isConverted bool
	}
	signups := analytics.MapAccounts(scope, func(_ int, account *ledger.Account, sample *signupCost) bool {
		signup, ok := findSignup(scope, account)
		ok = ok && signup.firstDay+initialWindowDays <= scope.GetObservedEnd()
		if ok {
			until := min(signup.firstDay+initialWindowDays, signup.conversionDay)
			usageTotals := scope.SumUsage(account.DailyUsage.SelectRange(signup.firstDay, until))
			*sample, ok = signupCost{
				dailyCOGS: scope.Config.PlanSet.ApplyOverhead(usageTotals.Cost.Priced).
					MulRatio(1, int64(until-signup.firstDay)),
				isConverted: signup.conversionDay != calendar.MaxDay,
			}, usageTotals.Cost.IsKnown()
		}
		return ok
	})
	slices.SortFunc(signups, func(a, b signupCost) int { return a.dailyCOGS.Cmp(b.dailyCOGS) })
	for i, sample := range signups {
		rank := i*10/len(signups) + 1
		if n := len(deciles); n == 0 || deciles[n-1].Rank < rank && deciles[n-1].MaxDailyCOGS != sample.dailyCOGS {
			deciles = append(deciles, SignupDecile{Rank: rank, MinDailyCOGS: sample.dailyCOGS})
		}
		decile := &deciles[len(deciles)-1]
		decile.MaxDailyCOGS = sample.dailyCOGS
		decile.SignupCount++
		if sample.isConverted {
			decile.ConvertedCount++
		}
		decile.ConversionRate = report.ComputeCountShare(decile.ConvertedCount, decile.SignupCount)
	}
	return deciles
}
