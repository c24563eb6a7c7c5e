package app

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tokenmargin/analytics/report"
	"tokenmargin/ingest"
	"tokenmargin/ingest/billingfile"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/config"
	"tokenmargin/internal/money"
)

func (i *Importer) importBill(
	ctx context.Context,
	file *ingest.Input,
	importResult *ImportResult,
	isDryRun bool,
) error {
	bill, err := file.ReadBill()
	if err != nil {
		return err
	}
	if zone, err := LoadZone(bill.Days[0].Zone); err == nil {
		today := calendar.GetDay(i.now().In(zone))
		for i := range bill.Days {
			bill.Days[i].IsIncomplete = bill.Days[i].Day == today
		}
	}
	importResult.Document = billsDocument
	importResult.Format = bill.Format
	importResult.Skipped = bill.SkippedCount
	importResult.Notes = slices.Concat(describeBill(bill.Days), bill.Notes)
	return i.configs.editDocument(ctx, &importResult.Import, isDryRun, func(configSource *config.Source) (any, error) {
		bills, outcomes, err := configSource.Bills.MergeDays(bill.Days)
		if err != nil {
			return nil, err
		}
		configSource.Bills = bills
		importResult.countBillOutcomes(bill, outcomes)
		return configSource.Bills, nil
	})
}

func (r *ImportResult) countBillOutcomes(bill *billingfile.Bill, outcomes []billing.BillMergeOutcome) {
	replacedDays := map[calendar.Day]bool{}
	extendedDays := map[calendar.Day]bool{}
	for i, outcome := range outcomes {
		switch outcome {
		case billing.OutcomeUnchanged:
			r.Duplicates += bill.RowCounts[i]
		case billing.OutcomeReplaced:
			r.Replaced += bill.RowCounts[i]
			replacedDays[bill.Days[i].Day] = true
		case billing.OutcomeAddedToDay:
			extendedDays[bill.Days[i].Day] = true
			fallthrough
		case billing.OutcomeNewDay:
			r.Accepted += bill.RowCounts[i]
		}
	}
	if len(replacedDays) > 0 {
		r.Notes = append(r.Notes, "It replaces what was stored for "+report.FormatPlural(len(replacedDays), "day")+
			". If it is another account's, undo this import and import it with --set account=NAME.")
	}
	if len(extendedDays) > 0 {
		days := report.FormatPlural(len(extendedDays), "day")
		note := "On " + days + " it adds to the stored bill of other projects, accounts, models or hours."
		r.Notes = append(r.Notes, note)
	}
}

// describeBill returns one line of totals per provider, for comparison with the provider's invoice.
func describeBill(days []billing.BillDay) (notes []string) {
	type providerTotals struct {
		firstDay, lastDay         calendar.Day
		amountByCurrency          map[money.Currency]money.Amount
		inputTokens, outputTokens int64
	}
	totalsByProvider := map[string]*providerTotals{}
	for _, billDay := range days {
		if totalsByProvider[billDay.Provider] == nil {
			totalsByProvider[billDay.Provider] = &providerTotals{
				firstDay:         billDay.Day,
				amountByCurrency: map[money.Currency]money.Amount{},
			}
		}
		totals := totalsByProvider[billDay.Provider]
		totals.firstDay = min(totals.firstDay, billDay.Day)
		totals.lastDay = max(totals.lastDay, billDay.Day)
		for _, item := range billDay.Items {
			counts := item.Tokens.ToUsageCounts()
			totals.inputTokens += counts.GetPromptTokens()
			totals.outputTokens += item.Tokens.Output
			if billDay.Measure == billing.MeasureMoney {
				totals.amountByCurrency[item.Currency] = totals.amountByCurrency[item.Currency].Add(item.Amount)
			}
		}
	}
	for _, provider := range slices.Sorted(maps.Keys(totalsByProvider)) {
		totals := totalsByProvider[provider]
		var parts []string
		for _, currency := range slices.Sorted(maps.Keys(totals.amountByCurrency)) {
			parts = append(parts, currency.FormatAmount(totals.amountByCurrency[currency]))
		}
		if totals.inputTokens+totals.outputTokens > 0 || len(parts) == 0 {
			parts = append(
				parts,
				fmt.Sprintf(
					"%s input and %s output tokens",
					report.FormatCount(totals.inputTokens),
					report.FormatCount(totals.outputTokens),
				),
			)
		}
		notes = append(
			notes,
			fmt.Sprintf("%s, %s to %s: %s.", provider, totals.firstDay, totals.lastDay, strings.Join(parts, "; ")),
		)
	}
	return notes
}
