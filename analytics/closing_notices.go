package analytics

import (
	"fmt"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

// BuildClosingNotices returns notices that name the restated closed months in the scope and the size of the
// restatement.
func (s *Scope) BuildClosingNotices() []report.Notice {
	notices := s.BuildClosedCurrencyNotices()
	closedMonths := s.ListClosedMonths()
	if len(closedMonths) == 0 {
		return notices
	}
	var total RestatementTotals
	restatedMonthNames := map[string]bool{}
	for i, monthTotals := range s.RestateMonths(closedMonths, true) {
		if monthTotals.ChangedAccountCount > 0 {
			restatedMonthNames[closedMonths[i].String()] = true
			total.MergeTotals(&monthTotals)
		}
	}
	if len(restatedMonthNames) == 0 {
		return notices
	}
	basisText := "Margin reports keep the closed figures; usage, cache, the free tier, reconciliation and what-ifs use today's."
	if s.IsRestated {
		basisText = "These are today's figures, not the closed ones."
	}
	return append(notices, report.Notice{Code: "restated", Link: "/close#restatements", Text: fmt.Sprintf(
		"Since the close of %s, later data or terms %s. %s",
		FormatTruncatedList(restatedMonthNames),
		total.GetFigures().DescribeChange(s.Config.Currency),
		basisText,
	)})
}

// DescribeChange returns a verb phrase that describes the restatement, for use after "later data or terms".
func (r Restatement) DescribeChange(currency money.Currency) string {
	switch {
	case !r.RevenueChange.Known:
		return fmt.Sprintf(
			"leave some revenue unknown, and restate COGS by %s",
			formatSignedExact(currency, r.COGSChange),
		)
	case r.RevenueChange.Amount.IsZero() && r.COGSChange.IsZero():
		return "move usage or figures between customers, plans or kinds of cost, and leave revenue and COGS in total as closed"
	}
	return fmt.Sprintf(
		"restate revenue by %s, COGS by %s and margin by %s",
		formatSignedExact(currency, r.RevenueChange.Amount),
		formatSignedExact(currency, r.COGSChange),
		formatSignedExact(currency, r.MarginChange.Amount),
	)
}

// formatSignedExact formats a signed amount with its minor units, which the currency's signed format rounds off.
func formatSignedExact(currency money.Currency, amount money.Amount) string {
	if amount.IsPositive() {
		return "+" + currency.FormatAmount(amount)
	}
	return currency.FormatAmount(amount)
}

func (s *Scope) BuildClosedCurrencyNotices() (notices []report.Notice) {
	for _, closedMonth := range s.Config.ClosedMonths {
		if s.overlapsMonth(closedMonth.Month) && s.Config.GetReportableClosedMonth(closedMonth.Month) == nil {
			notices = append(notices, report.Notice{Code: "closed_in_other_currency", Link: "/close", Text: fmt.Sprintf(
				"%s was closed in %s, so these figures in %s are today's, not the closed ones. Set the currency back, or reopen the month and close it again.",
				closedMonth.Month,
				closedMonth.Currency,
				s.Config.Currency,
			)})
		}
	}
	return notices
}
