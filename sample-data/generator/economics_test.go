package generator

import (
	"testing"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// companyTotals holds approximate revenue and COGS, computed from a hard-coded copy of the prices in plansYAML.
type companyTotals struct {
	requestCount, unattributedCount int
	revenue, cogs                   map[accountKey]float64
	netSavingsByModel               map[string]float64 // For the document-qa feature.
}

type accountKey struct {
	customer string
	plan     planID
	month    calendar.Month
}

func computeCompanyTotals(t *testing.T, company *Company) companyTotals {
	t.Helper()
	totals := companyTotals{
		revenue:           map[accountKey]float64{},
		cogs:              map[accountKey]float64{},
		netSavingsByModel: map[string]float64{},
	}
	customersByID := map[string]*customer{}
	for i := range company.customers {
		customersByID[company.customers[i].id] = &company.customers[i]
	}
	for _, account := range company.injectedAccounts {
		customersByID[account.id] = &account.customer
	}
	priceCatalog := catalog.New(catalog.Overrides{})
	excessTeamRequests := map[accountKey]float64{}
	for record := range company.IterateRecords {
		timestamp := time.UnixMicro(record.GetInt(usage.Timestamp)).UTC()
		rate := priceCatalog.GetRate(catalog.RateQuery{
			Provider:     record.GetText(usage.Provider),
			Model:        record.GetText(usage.Model),
			Tier:         record.GetText(usage.ServiceTier),
			Timestamp:    timestamp,
			PromptTokens: record.GetPromptSize(),
		})
		if rate == nil || len(rate.ListAssumptions(record.GetCounts())) > 0 {
			t.Fatalf("%s on %s has no rate, or an assumed one", record.GetText(usage.Model), timestamp)
		}
		cost := rate.ComputeCost(record.GetCounts())
		key := accountKey{customer: record.GetText(usage.CustomerID), month: calendar.GetDay(timestamp).GetMonth()}
		if owner := customersByID[key.customer]; owner != nil {
			key.plan = owner.findPhase(calendar.GetDay(timestamp)).plan
		} else {
			totals.unattributedCount++
		}
		totals.requestCount++
		totals.cogs[key] += 1.15 * cost.GetTotal().ToFloat64()
		if key.plan == apiPlan {
			totals.revenue[key] += 2.4 * cost.GetTotal().ToFloat64()
		}
		if key.plan == teamPlan {
			excessTeamRequests[key]++
		}
		if record.GetText(usage.Feature) == "document-qa" {
			totals.netSavingsByModel[rate.Model] += cost.ReadSavings.Sub(cost.WritePremium).ToFloat64()
		}
	}
	for day := company.firstDay; day < company.untilDay; day++ {
		month := day.GetMonth()
		daysInMonth := float64((month + 1).GetFirstDay() - month.GetFirstDay())
		for id, owner := range customersByID {
			if phase := owner.findPhase(day); phase != nil && phase.plan == proPlan {
				totals.revenue[accountKey{id, proPlan, month}] += 29 / daysInMonth
			} else if phase != nil && phase.plan == teamPlan {
				totals.revenue[accountKey{id, teamPlan, month}] += 35 * float64(phase.seatCount) / daysInMonth
				excessTeamRequests[accountKey{id, teamPlan, month}] -= 300 * float64(phase.seatCount) / daysInMonth
			}
		}
	}
	for key, excessRequests := range excessTeamRequests {
		totals.revenue[key] += 0.08 * max(excessRequests, 0)
	}
	return totals
}

func sumMatching(amounts map[accountKey]float64, isMatch func(accountKey) bool) (sum float64) {
	for key, amount := range amounts {
		if isMatch(key) {
			sum += amount
		}
	}
	return sum
}

func (c companyTotals) computeMarginRate(isMatch func(accountKey) bool) float64 {
	return 1 - sumMatching(c.cogs, isMatch)/sumMatching(c.revenue, isMatch)
}

func (c companyTotals) computeUnprofitableShare(plan planID) float64 {
	marginByCustomer := map[string]float64{}
	for key, revenue := range c.revenue {
		if key.plan == plan {
			marginByCustomer[key.customer] += revenue - c.cogs[key]
		}
	}
	unprofitableCount := 0
	for _, margin := range marginByCustomer {
		if margin < 0 {
			unprofitableCount++
		}
	}
	return float64(unprofitableCount) / float64(len(marginByCustomer))
}

func assertInRange(t *testing.T, metricName string, actual, minValue, maxValue float64) {
	t.Helper()
	t.Logf("%s: %.3f", metricName, actual)
	if !(minValue <= actual && actual <= maxValue) {
		t.Errorf("%s is %.3f, expected %g to %g", metricName, actual, minValue, maxValue)
	}
}

func TestDemoMetricsAreWithinRealisticRanges(t *testing.T) {
	for _, endMonth := range []calendar.Month{newMonth(2026, time.December), newMonth(2029, time.March)} {
		t.Run(endMonth.String(), func(t *testing.T) {
			company := New(NewDemoConfig(endMonth))
			totals := computeCompanyTotals(t, company)
			matchMonth := func(month calendar.Month) func(accountKey) bool {
				return func(key accountKey) bool { return key.month == month }
			}
			matchPlan := func(plan planID) func(accountKey) bool {
				return func(key accountKey) bool { return key.plan == plan }
			}

			assertInRange(t, "requests", float64(totals.requestCount), 700_000, 1_200_000)
			assertInRange(
				t,
				"unattributed share",
				float64(totals.unattributedCount)/float64(totals.requestCount),
				0.005,
				0.03,
			)
			assertInRange(t, "margin rate", totals.computeMarginRate(func(accountKey) bool { return true }), 0.50, 0.65)
			assertInRange(
				t,
				"first month's revenue",
				sumMatching(totals.revenue, matchMonth(endMonth-5)),
				20_000,
				90_000,
			)
			assertInRange(
				t,
				"growth",
				sumMatching(totals.revenue, matchMonth(endMonth))/sumMatching(totals.revenue, matchMonth(endMonth-5)),
				1.15,
				2,
			)
			assertInRange(
				t,
				"margin lost to the release",
				totals.computeMarginRate(matchMonth(endMonth-2))-totals.computeMarginRate(matchMonth(endMonth)),
				0.02,
				0.12,
			)
			assertInRange(t, "pro margin rate", totals.computeMarginRate(matchPlan(proPlan)), 0.45, 0.70)
			assertInRange(t, "team margin rate", totals.computeMarginRate(matchPlan(teamPlan)), 0.55, 0.80)
			assertInRange(t, "pro customers at a loss", totals.computeUnprofitableShare(proPlan), 0.05, 0.10)
			assertInRange(t, "api customers at a loss", totals.computeUnprofitableShare(apiPlan), 0, 0)
			assertInRange(
				t,
				"cache savings before the release",
				totals.netSavingsByModel["claude-sonnet-4-5"],
				1000,
				1e5,
			)
			assertInRange(t, "cache savings after it", totals.netSavingsByModel["claude-sonnet-4-6"], -1e5, -500)

			var signupCount, conversionCount, churnCount float64
			for _, owner := range company.customers {
				if owner.phases[0].start >= company.firstDay {
					signupCount++
					conversionCount += float64(min(len(owner.phases)-1, 1))
				}
				if owner.phases[len(owner.phases)-1].isChurned {
					churnCount++
				}
			}
			assertInRange(t, "conversion rate", conversionCount/signupCount, 0.03, 0.08)
			assertInRange(t, "cancellations", churnCount, 50, 200)
		})
	}
}
