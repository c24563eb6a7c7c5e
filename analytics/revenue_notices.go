package analytics

import (
	"fmt"
	"slices"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/pricing"
)

// BuildMissingRateNotices returns a notice for each exchange rate missing for invoices or other costs.
func (s *Scope) BuildMissingRateNotices() (notices []report.Notice) {
	for _, missingRate := range s.ListMissingRates() {
		notices = append(notices, report.Notice{Code: "missing_rate", Link: CurrencySettingsPath, Text: fmt.Sprintf(
			"There is no exchange rate from %s. Until one is imported, revenue in %s is unknown and costs in it are left out.",
			missingRate,
			missingRate.From,
		)})
	}
	return notices
}

func (s *Scope) buildRevenueNotices() []report.Notice {
	if len(s.Config.RevenueSchedule.Lines) == 0 {
		return s.buildModelledRevenueNotices()
	}
	notices := []report.Notice{{Code: "revenue_basis", Text: fmt.Sprintf(
		"Revenue rests on invoices issued from %s to %s, and on the plans for days that no invoice covers.",
		s.Config.RevenueSchedule.FirstIssueDay,
		s.Config.RevenueSchedule.LastIssueDay,
	)}}
	if slices.ContainsFunc(s.Config.RevenueSchedule.Lines, func(revenueLine billing.RevenueLine) bool {
		return revenueLine.IsFromPayment
	}) {
		notices = append(notices, report.Notice{
			Code: "payments_without_invoices",
			Text: "Some revenue comes from payments whose invoices are not imported. " +
				"It includes any tax, and counts for the cycle or the day of the payment.",
		})
	}
	if unknownRevenuePlans := s.findPlansWithUnknownRevenue(); len(unknownRevenuePlans) > 0 {
		notices = append(notices, report.Notice{Code: "undefined_plans", Link: "/import", Text: fmt.Sprintf(
			"Revenue on %s is unknown for some days, which neither an invoice nor a plan's terms cover. Totals hold the cost without it, so their margin is too low.",
			FormatTruncatedList(unknownRevenuePlans),
		)})
	}
	return notices
}

// findPlansWithUnknownRevenue returns the undefined plans that have days not covered by an invoice.
func (s *Scope) findPlansWithUnknownRevenue() map[string]bool {
	unknownRevenuePlans := map[string]bool{}
	if s.Config.PlanSet.DefaultPlan[0].IsRevenueKnown() &&
		!slices.ContainsFunc(
			s.Config.PlanSet.Plans,
			func(versions pricing.PlanVersions) bool { return !versions[0].IsRevenueKnown() },
		) {
		return unknownRevenuePlans
	}
	for _, account := range s.Accounts {
		for i, entries := 0, s.GetEntries(account); i < len(entries); i++ {
			entry := &entries[i]
			if !entry.IsRevenueKnown() && !entry.Plan.IsRevenueKnown() && s.CoversEntry(entry) &&
				(entry.Invoiced == nil || !entry.Invoiced.Unconverted) {
				unknownRevenuePlans[entry.Plan.Name] = true
			}
		}
	}
	return unknownRevenuePlans
}

func (s *Scope) buildModelledRevenueNotices() []report.Notice {
	undefinedPlans := map[string]bool{}
	for _, versions := range s.Config.PlanSet.Plans {
		if !versions[0].IsRevenueKnown() && s.CoversPlan(versions.GetName()) {
			undefinedPlans[versions.GetName()] = true
		}
	}
	switch {
	case len(undefinedPlans) > 0:
		return []report.Notice{{Code: "undefined_plans", Link: "/settings/plans", Text: fmt.Sprintf(
			"Revenue on %s is unknown, since no plan gives the terms. Totals hold the cost without it, so their margin is too low. Add the terms to the plans.",
			FormatTruncatedList(undefinedPlans),
		)}}
	case !s.Config.PlanSet.DefaultPlan[0].IsRevenueKnown() && (s.HasUsageOnPlan(pricing.NoPlan) || len(s.Config.PlanSet.Source.Plans) == 0 && !s.IsEmpty()):
		return []report.Notice{
			{
				Code: "no_revenue",
				Link: "/import",
				Text: "Revenue and margin are unknown until invoices, or plans and subscriptions, are imported.",
			},
		}
	case s.IsEmpty():
		return nil
	}
	return []report.Notice{
		{Code: "revenue_basis", Text: "Revenue is modelled from plans and subscriptions. No invoices are imported."},
	}
}
