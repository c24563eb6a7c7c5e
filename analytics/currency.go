package analytics

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/fx"
	"tokenmargin/internal/money"
)

const CurrencySettingsPath = "/settings/currency"

// BuildCurrencyNotices returns notices for missing and stale exchange rates that affect the scope's costs and plans.
func (s *Scope) BuildCurrencyNotices() []report.Notice {
	firstDay := max(s.From, s.FirstDay)
	lastDay := min(s.Until-1, s.LastDay)
	if lastDay < firstDay {
		return nil
	}
	currencies := s.listCostCurrencies()
	isRateMissing := false
	for _, versions := range s.Config.PlanSet.Plans {
		for _, plan := range versions {
			if plan.HasForeignCurrency() && s.CoversPlan(plan.Name) {
				isRateMissing = isRateMissing || !s.Config.ExchangeTable.CanConvert(plan.Currency, firstDay)
				if !plan.IsFree() {
					currencies = append(currencies, plan.Currency.NormalizeCode())
				}
			}
		}
	}
	var notices []report.Notice
	if !s.Config.CanConvertCosts(firstDay) {
		notices = s.buildUnconvertedCostNotices(firstDay)
	}
	if isRateMissing {
		notices = append(notices, s.buildUnconvertedPlanNotices()...)
	}
	return append(notices, s.buildStaleRateNotices(currencies, firstDay, lastDay)...)
}

// listCostCurrencies returns the currencies of the scope's requests, monthly costs and provider bills. The result may
// contain duplicates.
func (s *Scope) listCostCurrencies() []money.Currency {
	currencies := []money.Currency{money.USD}
	for _, month := range s.ListCoveredMonths() {
		for _, cost := range s.Config.Costs.ListMonthlyCosts(month) {
			currencies = append(currencies, cost.Currency.NormalizeCode())
		}
	}
	for i := range s.Config.Bills.Days {
		billDay := &s.Config.Bills.Days[i]
		for j := 0; j < len(billDay.Items) && billDay.Day >= s.From && billDay.Day < s.Until; j++ {
			if currency := billDay.Items[j].Currency.NormalizeCode(); !slices.Contains(currencies, currency) {
				currencies = append(currencies, currency)
			}
		}
	}
	return currencies
}

func (s *Scope) buildUnconvertedCostNotices(firstDay calendar.Day) []report.Notice {
	var unconvertedTotals ledger.Totals
	s.ForEachUsage(func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
		if !s.Config.CanConvertCosts(dailyUsage.Day) {
			unconvertedTotals.AddDailyUsage(dailyUsage, dimensions, nil)
		}
	})
	if unconvertedTotals.Cost.UnpricedCount == 0 {
		return nil
	}
	return []report.Notice{{Code: "missing_cost_rate", Link: CurrencySettingsPath, Text: fmt.Sprintf(
		"Costs leave out %s, since providers charge in USD and there is no exchange rate from %s. Import one, and all history is repriced.",
		report.FormatPlural(unconvertedTotals.Cost.UnpricedCount, "request"),
		fx.MissingRate{
			From: money.USD,
			To:   s.Config.Currency,
			Day:  firstDay,
		},
	)}}
}

func (s *Scope) buildUnconvertedPlanNotices() (notices []report.Notice) {
	plansByCurrency := map[money.Currency]map[string]bool{}
	firstDayByCurrency := map[money.Currency]calendar.Day{}
	for _, account := range s.Accounts {
		for i := range account.RestatedEntries {
			if entry := &account.RestatedEntries[i]; entry.IsUnconverted() && s.CoversEntry(entry) {
				sourceCurrency := entry.Plan.Currency.NormalizeCode()
				if plansByCurrency[sourceCurrency] == nil {
					plansByCurrency[sourceCurrency] = map[string]bool{}
					firstDayByCurrency[sourceCurrency] = entry.From
				}
				plansByCurrency[sourceCurrency][entry.Plan.Name] = true
				firstDayByCurrency[sourceCurrency] = min(firstDayByCurrency[sourceCurrency], entry.From)
			}
		}
	}
	for _, sourceCurrency := range slices.Sorted(maps.Keys(plansByCurrency)) {
		notices = append(
			notices,
			report.Notice{Code: "missing_plan_rate", Link: CurrencySettingsPath, Text: fmt.Sprintf(
				"Revenue on %s is unknown until there is an exchange rate from %s. Totals hold the cost without it, so their margin is too low.",
				FormatTruncatedList(plansByCurrency[sourceCurrency]),
				fx.MissingRate{
					From: sourceCurrency,
					To:   s.Config.Currency,
					Day:  firstDayByCurrency[sourceCurrency],
				},
			)},
		)
	}
	return notices
}

// buildStaleRateNotices returns a notice that names, for each currency, the stalest exchange rate used in [firstDay,
// lastDay].
func (s *Scope) buildStaleRateNotices(currencies []money.Currency, firstDay, lastDay calendar.Day) []report.Notice {
	stalestByCurrency := map[money.Currency]billing.StaleRateUsage{}
	recordStaleRate := func(staleRate billing.StaleRateUsage) {
		if previous := stalestByCurrency[staleRate.Currency]; staleRate.Day-staleRate.RateDay > previous.Day-previous.RateDay {
			stalestByCurrency[staleRate.Currency] = staleRate
		}
	}
	slices.Sort(currencies)
	for _, sourceCurrency := range slices.Compact(currencies) {
		quotes := s.Config.ExchangeTable.GetHistory(sourceCurrency)
		for i, quote := range quotes {
			lastUsedDay := lastDay
			if i+1 < len(quotes) {
				lastUsedDay = min(lastDay, quotes[i+1].EffectiveFrom-1)
			}
			if quote.EffectiveFrom <= lastDay && lastUsedDay >= firstDay && quote.IsStale(lastUsedDay) {
				recordStaleRate(billing.StaleRateUsage{
					Currency: sourceCurrency,
					RateDay:  quote.RateDay,
					Day:      lastUsedDay,
				})
			}
		}
	}
	for _, staleRate := range s.Config.RevenueSchedule.StaleRates {
		if staleRate.From <= lastDay && staleRate.Until > firstDay {
			recordStaleRate(staleRate)
		}
	}
	var descriptions []string
	for _, sourceCurrency := range slices.Sorted(maps.Keys(stalestByCurrency)) {
		descriptions = append(
			descriptions,
			fmt.Sprintf(
				"%s to %s of %s is still used on %s",
				sourceCurrency,
				s.Config.Currency,
				stalestByCurrency[sourceCurrency].RateDay,
				stalestByCurrency[sourceCurrency].Day,
			),
		)
	}
	if len(descriptions) == 0 {
		return nil
	}
	return []report.Notice{{Code: "stale_rates", Link: CurrencySettingsPath, Text: fmt.Sprintf(
		"Figures rest on an exchange rate over %d days old: %s. Import newer rates.",
		fx.MaxRateAgeDays,
		strings.Join(descriptions, "; "),
	)}}
}
