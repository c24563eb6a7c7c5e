package billingfile

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"time"

	"tokenmargin/ingest/schema"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// maxBillDays limits a file's day count × project count.
const maxBillDays = 500_000

// billReader aggregates a file's rows by scope and day.
type billReader struct {
	Bill
	source            *schema.Source
	account, timeZone string
	indexByDayKey     map[billDayKey]int
	idleRows          []billRowScope
	grainDimensions   map[string]bool
	excludedAmounts   map[exclusionKey]money.Amount

	hasReportedCacheAmbiguity bool

	// During the dry run, days are only counted by hash in dryRunDayHashes, so a file that exceeds maxBillDays is
	// rejected without allocating a BillDay for each day.
	isDryRun        bool
	dryRunDayHashes map[uint64]struct{}
}

type billDayKey struct {
	billing.BillScope
	day calendar.Day
}

type exclusionKey struct {
	category string
	currency money.Currency
}

var billDaySeed = maphash.MakeSeed()

func newBillReader(source *schema.Source, dryRunDayHashes map[uint64]struct{}) *billReader {
	reader := &billReader{
		source:          source,
		dryRunDayHashes: dryRunDayHashes,
		indexByDayKey:   map[billDayKey]int{},
		grainDimensions: map[string]bool{},
		excludedAmounts: map[exclusionKey]money.Amount{},
	}
	for field, text := range source.DefaultByField {
		if value.IsSameName(field, "account") {
			reader.account = text
		}
	}
	if location := source.Locale.Location; location != nil && location != time.UTC {
		reader.timeZone = location.String()
	}
	return reader
}

func (b *billReader) excludeCharge(category string, amount money.Amount, currency money.Currency) {
	b.SkippedCount++
	key := exclusionKey{category: category, currency: currency}
	b.excludedAmounts[key] = b.excludedAmounts[key].Add(amount)
}

func (b *billReader) addIdleRow(row billRowScope) {
	b.SkippedCount++
	b.idleRows = append(b.idleRows, row)
}

// getOrAddDayIndex returns the index in Days for scope and day, appending an entry without items if none exists.
func (b *billReader) getOrAddDayIndex(scope billing.BillScope, day calendar.Day) int {
	i, exists := b.indexByDayKey[billDayKey{BillScope: scope, day: day}]
	if !exists {
		i = len(b.Days)
		b.indexByDayKey[billDayKey{BillScope: scope, day: day}] = i
		b.Days = append(b.Days, billing.BillDay{BillScope: scope, Day: day, Zone: b.timeZone})
		b.RowCounts = append(b.RowCounts, 0)
	}
	return i
}

// addItem distributes item evenly over the days [row.from, row.until).
func (b *billReader) addItem(row billRowScope, item billing.BillItem, shouldCountRow bool) {
	dayCount := int64(row.until - row.from)
	for dayOffset := int64(0); dayOffset < dayCount && !b.hasTooManyDays(); dayOffset++ {
		if b.isDryRun {
			b.dryRunDayHashes[maphash.Comparable(billDaySeed, billDayKey{
				BillScope: row.BillScope,
				day:       row.from + calendar.Day(dayOffset),
			})] = struct{}{}
			continue
		}
		i := b.getOrAddDayIndex(row.BillScope, row.from+calendar.Day(dayOffset))
		if dayOffset == 0 && shouldCountRow {
			b.RowCounts[i]++
		}
		billDay := &b.Days[i]
		if row.dimensionKey != "" {
			billDay.RowHashes = append(billDay.RowHashes, crc32.ChecksumIEEE([]byte(row.dimensionKey)))
		}
		itemIndex := slices.IndexFunc(billDay.Items, func(other billing.BillItem) bool {
			return other.BillItemKey == item.BillItemKey
		})
		if itemIndex < 0 {
			itemIndex = len(billDay.Items)
			billDay.Items = append(billDay.Items, billing.BillItem{BillItemKey: item.BillItemKey})
		}
		total := &billDay.Items[itemIndex]
		share := item.ComputeEvenShare(dayOffset, dayCount)
		total.Amount = total.Amount.Add(share.Amount)
		total.Tokens = total.Tokens.CombineCounts(share.Tokens, func(a, b int64) int64 { return a + b })
		billDay.IsSpread = billDay.IsSpread || dayCount > 1
		billDay.HasExplicitEnd = billDay.HasExplicitEnd || row.hasEndDate
	}
}

func (b *billReader) hasTooManyDays() bool {
	return max(len(b.Days), len(b.dryRunDayHashes)) > maxBillDays
}

var errTooManyBillDays = usererror.Newf(
	"day count × project count is more than the limit of %d: export a shorter period, or do not group by project",
	maxBillDays,
)

func (b *billReader) buildBill() (*Bill, error) {
	if b.hasTooManyDays() {
		return nil, errTooManyBillDays
	}
	if len(b.Days) == 0 {
		return nil, schema.SkippableError{
			Err: usererror.Newf(
				"the bill contains no usage charges and no token counts: export a period with usage",
			),
			Reason: "it holds no charges",
		}
	}
	b.notePossibleMonthlyAmounts()
	if !b.fillIdleDays() || b.hasTooManyDays() {
		return nil, errTooManyBillDays
	}
	// If a provider has named projects, an empty project name denotes its default project, not the total of all
	// projects.
	hasOrganizationByProvider := map[string]bool{}
	hasProjectByProvider := map[string]bool{}
	formats := map[string]bool{}
	for _, billDay := range b.Days {
		hasOrganizationByProvider[billDay.Provider] = hasOrganizationByProvider[billDay.Provider] ||
			billDay.Organization != ""
		hasProjectByProvider[billDay.Provider] = hasProjectByProvider[billDay.Provider] || billDay.Project != ""
		formats[string(billDay.Format)] = true
	}
	grain := strings.Join(slices.Sorted(maps.Keys(b.grainDimensions)), " ")
	for i := range b.Days {
		billDay := &b.Days[i]
		slices.Sort(billDay.RowHashes)
		billDay.GroupingColumns = grain
		billDay.RowHashes = slices.Compact(billDay.RowHashes)
		if hasOrganizationByProvider[billDay.Provider] {
			billDay.Organization = cmp.Or(billDay.Organization, "(default)")
		}
		if hasProjectByProvider[billDay.Provider] {
			billDay.Project = cmp.Or(billDay.Project, "(default)")
		}
	}
	b.Format = strings.Join(slices.Sorted(maps.Keys(formats)), ", ")
	var exclusionLabels []string
	for key, amount := range b.excludedAmounts {
		exclusionLabels = append(
			exclusionLabels,
			fmt.Sprintf("%s (%s %s)", key.category, amount.FormatFixed(2), key.currency),
		)
	}
	slices.Sort(exclusionLabels)
	if len(exclusionLabels) > 0 {
		b.Notes = append(b.Notes, "What is no charge for use stays out: "+formatNameList(exclusionLabels)+".")
	}
	return &b.Bill, nil
}

// fillIdleDays extends every project of a vendor export to all days of the export, so that a day without rows is
// recorded as zero cost. A native table covers only the days that it lists.
func (b *billReader) fillIdleDays() (isWithinLimit bool) {
	type exportKey struct {
		provider     string
		exportFormat billing.BillFormat
	}
	zeroUsageRowsByExport := map[exportKey][]billRowScope{}
	measuredDaysByExport := map[exportKey]map[billing.BillMeasure][]calendar.Day{}
	for _, row := range b.idleRows {
		zeroUsageRowsByExport[exportKey{provider: row.Provider, exportFormat: row.Format}] = append(
			zeroUsageRowsByExport[exportKey{provider: row.Provider, exportFormat: row.Format}],
			row,
		)
	}
	var scopes []billing.BillScope
	seenScopes := map[billing.BillScope]bool{}
	for _, billDay := range b.Days {
		key := (exportKey{
			provider:     billDay.Provider,
			exportFormat: billDay.Format,
		})
		if billDay.Format != billing.FormatGeneric {
			if measuredDaysByExport[key] == nil {
				measuredDaysByExport[key] = map[billing.BillMeasure][]calendar.Day{}
			}
			measuredDaysByExport[key][billDay.Measure] = append(measuredDaysByExport[key][billDay.Measure], billDay.Day)
			if !seenScopes[billDay.BillScope] {
				seenScopes[billDay.BillScope] = true
				scopes = append(scopes, billDay.BillScope)
			}
		}
	}
	for key, daysByMeasure := range measuredDaysByExport {
		for measure, days := range daysByMeasure {
			for _, row := range zeroUsageRowsByExport[key] {
				days = append(days, row.from)
			}
			slices.Sort(days)
			days = slices.Compact(days)
			if key.exportFormat == billing.FormatAnthropicConsole || key.exportFormat == billing.FormatFOCUS {
				days = fillDayGaps(days) // These two formats omit idle days.
			}
			daysByMeasure[measure] = days
		}
	}
	iterateCoveredDays := func(yield func(billing.BillScope, calendar.Day) bool) {
		for _, scope := range scopes {
			nextPeriodStart := (scope.BillingPeriodStart.GetMonth() + 1).GetNthDay(
				scope.BillingPeriodStart.GetDayOfMonth(),
			)
			for _, day := range measuredDaysByExport[exportKey{
				provider:     scope.Provider,
				exportFormat: scope.Format,
			}][scope.Measure] {
				if (scope.BillingPeriodStart == 0 || day >= scope.BillingPeriodStart && day < nextPeriodStart) &&
					!yield(scope, day) {
					return
				}
			}
		}
	}
	dayCount := 0
	for range iterateCoveredDays {
		dayCount++
		if dayCount > maxBillDays {
			return false
		}
	}
	for scope, day := range iterateCoveredDays {
		b.getOrAddDayIndex(scope, day)
	}
	return true
}

// fillDayGaps inserts the missing days into the sorted slice days, except in gaps that contain a full calendar month.
func fillDayGaps(days []calendar.Day) (filledDays []calendar.Day) {
	for i, day := range days {
		filledDays = append(filledDays, day)
		for i+1 < len(days) && days[i+1].GetMonth() <= day.GetMonth()+1 && filledDays[len(filledDays)-1]+1 < days[i+1] {
			filledDays = append(filledDays, filledDays[len(filledDays)-1]+1)
		}
	}
	return filledDays
}

// notePossibleMonthlyAmounts adds a note if a native table has one date per month and no end dates, since its amounts
// may be monthly invoices.
func (b *billReader) notePossibleMonthlyAmounts() {
	dayByMonth := map[calendar.Month]calendar.Day{}
	for _, billDay := range b.Days {
		previousDay, exists := dayByMonth[billDay.Day.GetMonth()]
		if billDay.Format != billing.FormatGeneric ||
			billDay.HasExplicitEnd ||
			exists && previousDay != billDay.Day {
			return
		}
		dayByMonth[billDay.Day.GetMonth()] = billDay.Day
	}
	firstDay := b.Days[0].Day
	b.Notes = append(
		b.Notes,
		fmt.Sprintf(
			"Each amount is taken for one day, unless the logs show it to be the whole month's. To say that it is, write %s as %s.",
			firstDay,
			firstDay.GetMonth(),
		),
	)
}
