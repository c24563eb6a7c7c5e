package billing

import (
	"cmp"
	"slices"
	"strings"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// ProviderBills holds the charges and usage that providers reported.
type ProviderBills struct {
	// Days are sorted by provider and day.
	Days []BillDay `json:"days,omitempty"`
}

// BillMeasure is the type of value in a BillDay. Providers export each measure in a separate file.
type BillMeasure string

// Bill measures.
const (
	MeasureMoney           BillMeasure = "money"
	MeasureTokens          BillMeasure = "tokens"
	MeasureEmbeddingTokens BillMeasure = "embedding tokens"
)

// BillFormat is the file format that a bill was imported from.
type BillFormat string

// Bill formats. OpenAI's CSV and API use the same identifiers; Anthropic's do not.
const (
	FormatGeneric          BillFormat = "tokenmargin"
	FormatOpenAI           BillFormat = "openai"
	FormatAnthropicConsole BillFormat = "anthropic-console"
	FormatAnthropicAPI     BillFormat = "anthropic-api"
	FormatFOCUS            BillFormat = "focus"
)

// IsAnthropic reports whether the format is FormatAnthropicConsole or FormatAnthropicAPI.
func (f BillFormat) IsAnthropic() bool { return f == FormatAnthropicConsole || f == FormatAnthropicAPI }

// BillScope identifies the traffic that an export covers and the measure that it reports.
type BillScope struct {
	Provider string      `json:"provider"`
	Measure  BillMeasure `json:"measure"`
	Format   BillFormat  `json:"export"`
	// Account is a user-supplied label that distinguishes otherwise identical scopes.
	Account string `json:"account,omitempty"`
	// Organization and Project are empty if the export is not grouped by them.
	Organization string `json:"organization,omitempty"`
	Project      string `json:"project,omitempty"`
	// BillingPeriodStart is the first day of the cloud provider's billing period. Two periods can share a UTC day.
	BillingPeriodStart calendar.Day `json:"billing_period,omitzero"`
}

// overlapsScope reports whether two scopes with the same provider and measure can cover the same traffic. Different
// formats use different identifiers for the same project.
func (s *BillScope) overlapsScope(other *BillScope) bool {
	isMatch := func(a, b string) bool { return a == b || a == "" || b == "" }
	return s.Account == other.Account && (s.Format != other.Format ||
		isMatch(s.Organization, other.Organization) && isMatch(s.Project, other.Project) && (s.BillingPeriodStart == other.BillingPeriodStart || s.BillingPeriodStart == 0 || other.BillingPeriodStart == 0))
}

// BillDay holds the items of one scope on one day. Empty Items means that the day had no usage.
type BillDay struct {
	BillScope
	Day calendar.Day `json:"date"`
	// Zone is the IANA name of the day's time zone, or empty for UTC.
	Zone string `json:"time_zone,omitempty"`
	// IsSpread is true if the day holds an even share of a longer period.
	IsSpread bool `json:"spread,omitzero"`
	// HasExplicitEnd is true if a FormatGeneric row specified its last day, so the amount cannot represent a longer
	// period.
	HasExplicitEnd bool `json:"ended,omitzero"`
	// IsIncomplete is true if the day was imported before it ended.
	IsIncomplete bool       `json:"unfinished,omitzero"`
	Items        []BillItem `json:"items,omitempty"`
	// GroupingColumns lists the columns that a vendor's file is grouped by, and RowHashes holds the sorted hashes of
	// their values for the day's rows. Together they distinguish the parts of one export.
	GroupingColumns string   `json:"grain,omitempty"`
	RowHashes       []uint32 `json:"rows,omitempty"`
}

// isDisjointPartOf reports whether the day belongs to the same export as storedDay and shares no row with it.
func (d *BillDay) isDisjointPartOf(storedDay *BillDay) bool {
	return d.GroupingColumns != "" && d.GroupingColumns == storedDay.GroupingColumns &&
		d.BillScope == storedDay.BillScope &&
		len(storedDay.RowHashes) > 0 &&
		!slices.ContainsFunc(d.RowHashes, storedDay.hasRowHash)
}

func (d *BillDay) hasRowHash(rowHash uint32) bool {
	_, found := slices.BinarySearch(d.RowHashes, rowHash)
	return found
}

// TimeOfDayGrouping appears in GroupingColumns for an hourly or per-minute export.
const TimeOfDayGrouping = "time"

// hasPartialHourOverlap reports whether the day has some but not all of storedDay's hours. Only daily sums are stored,
// so replacing storedDay would lose the other hours.
func (d *BillDay) hasPartialHourOverlap(storedDay *BillDay) bool {
	return d.GroupingColumns == storedDay.GroupingColumns && d.BillScope == storedDay.BillScope &&
		slices.Contains(strings.Fields(d.GroupingColumns), TimeOfDayGrouping) &&
		slices.ContainsFunc(d.RowHashes, storedDay.hasRowHash) &&
		slices.ContainsFunc(storedDay.RowHashes, func(rowHash uint32) bool { return !d.hasRowHash(rowHash) })
}

func (d *BillDay) isEqual(other *BillDay) bool {
	return d.BillScope == other.BillScope && d.Zone == other.Zone && d.IsSpread == other.IsSpread &&
		d.HasExplicitEnd == other.HasExplicitEnd &&
		d.IsIncomplete == other.IsIncomplete &&
		slices.Equal(d.Items, other.Items)
}

// WebSearchModel is the pseudo-model name of web search charges.
const WebSearchModel = "(web search)"

// BillItem holds an amount or token counts, depending on its day's Measure.
type BillItem struct {
	BillItemKey
	Amount money.Amount `json:"amount,omitzero"`
	Tokens TokenCounts  `json:"tokens,omitzero"`
}

// BillItemKey identifies what an item bills. Fields that the bill omits are empty.
type BillItemKey struct {
	Model  string `json:"model,omitempty"`
	Tier   string `json:"service_tier,omitempty"`
	Region string `json:"region,omitempty"`
	// MinPromptTokens is the lower bound of the item's prompt size band.
	MinPromptTokens int64          `json:"prompt_tokens,omitzero"`
	Currency        money.Currency `json:"currency,omitempty"`
}

// TokenCounts holds five disjoint token counts and the web search count.
type TokenCounts struct {
	UncachedInput  int64 `json:"uncached_input,omitzero"`
	CacheRead      int64 `json:"cache_read,omitzero"`
	CacheWrite     int64 `json:"cache_write,omitzero"`
	CacheWriteLong int64 `json:"cache_write_long,omitzero"`
	Output         int64 `json:"output,omitzero"`
	WebSearches    int64 `json:"web_searches,omitzero"`
}

// ToUsageCounts converts the counts to usage.Counts.
func (t TokenCounts) ToUsageCounts() usage.Counts {
	return usage.Counts{
		usage.UncachedInputTokens:  t.UncachedInput,
		usage.CacheReadTokens:      t.CacheRead,
		usage.CacheWriteTokens:     t.CacheWrite,
		usage.CacheWriteLongTokens: t.CacheWriteLong, usage.OutputTokens: t.Output, usage.WebSearches: t.WebSearches,
	}
}

// CombineCounts applies combine to each count and the corresponding count of other.
func (t TokenCounts) CombineCounts(other TokenCounts, combine func(a, b int64) int64) TokenCounts {
	return TokenCounts{
		UncachedInput:  combine(t.UncachedInput, other.UncachedInput),
		CacheRead:      combine(t.CacheRead, other.CacheRead),
		CacheWrite:     combine(t.CacheWrite, other.CacheWrite),
		CacheWriteLong: combine(t.CacheWriteLong, other.CacheWriteLong),
		Output:         combine(t.Output, other.Output),
		WebSearches:    combine(t.WebSearches, other.WebSearches),
	}
}

// BillMergeOutcome is the result of merging one imported day into the stored days.
type BillMergeOutcome uint8

// Merge outcomes.
const (
	OutcomeNewDay     BillMergeOutcome = iota
	OutcomeAddedToDay                  // The day exists for another project, account or part of the export.
	OutcomeUnchanged                   // An identical day is already stored.
	OutcomeReplaced                    // The day replaces a stored one.
)

// MergeDays returns the bills with newDays added, replacing the stored days that they overlap, and the outcome for
// each new day.
func (b ProviderBills) MergeDays(newDays []BillDay) (ProviderBills, []BillMergeOutcome, error) {
	type dayKey struct {
		provider string
		measure  BillMeasure
		day      calendar.Day
	}
	storedIndexesByKey := map[dayKey][]int{}
	for i, billDay := range b.Days {
		key := dayKey{provider: billDay.Provider, measure: billDay.Measure, day: billDay.Day}
		storedIndexesByKey[key] = append(storedIndexesByKey[key], i)
	}
	outcomes := make([]BillMergeOutcome, len(newDays))
	isReplaced := make([]bool, len(b.Days))
	for newIndex := range newDays {
		billDay := &newDays[newIndex]
		for _, i := range storedIndexesByKey[dayKey{
			provider: billDay.Provider,
			measure:  billDay.Measure,
			day:      billDay.Day,
		}] {
			outcome := OutcomeAddedToDay
			switch storedDay := &b.Days[i]; {
			case billDay.isDisjointPartOf(storedDay):
			case billDay.hasPartialHourOverlap(storedDay):
				return b, nil, usererror.Newf(
					"it has only some of the hours of %s that are stored for %s: export that whole day, or only its other hours",
					billDay.Day,
					billDay.Provider,
				)
			case storedDay.isEqual(billDay):
				outcome = OutcomeUnchanged
				isReplaced[i] = true
			case storedDay.overlapsScope(&billDay.BillScope):
				outcome = OutcomeReplaced
				isReplaced[i] = true
			}
			outcomes[newIndex] = max(outcomes[newIndex], outcome)
		}
	}
	days := slices.Clone(newDays)
	for i, billDay := range b.Days {
		if !isReplaced[i] {
			days = append(days, billDay)
		}
	}
	return ProviderBills{Days: sortBillDays(days)}, outcomes, nil
}

func sortBillDays(days []BillDay) []BillDay {
	slices.SortStableFunc(days, func(a, b BillDay) int {
		return cmp.Or(cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.Day, b.Day))
	})
	return days
}

// ComputeEvenShare returns share shareIndex of shareCount even shares of the item. Shares are differences of
// cumulative totals, so they sum exactly to the item.
func (item BillItem) ComputeEvenShare(shareIndex, shareCount int64) BillItem {
	item.Amount = item.Amount.MulRatio(shareIndex+1, shareCount).Sub(item.Amount.MulRatio(shareIndex, shareCount))
	item.Tokens = item.Tokens.CombineCounts(TokenCounts{}, func(count, _ int64) int64 {
		return count*(shareIndex+1)/shareCount - count*shareIndex/shareCount
	})
	return item
}

// ProviderMonth identifies a provider and a calendar month.
type ProviderMonth struct {
	Provider string
	Month    calendar.Month
}

// SpreadOverMonths returns the bill days, with each day that is in months spread evenly across its whole month.
func (b ProviderBills) SpreadOverMonths(months map[ProviderMonth]bool) (days []BillDay) {
	for _, billDay := range b.Days {
		month := billDay.Day.GetMonth()
		if !months[ProviderMonth{Provider: billDay.Provider, Month: month}] {
			days = append(days, billDay)
			continue
		}
		for dayIndex := range int64(month.CountDays()) {
			dailyShare := BillDay{
				BillScope: billDay.BillScope,
				Day:       month.GetFirstDay() + calendar.Day(dayIndex),
				Zone:      billDay.Zone,
				IsSpread:  true,
			}
			for _, item := range billDay.Items {
				dailyShare.Items = append(dailyShare.Items, item.ComputeEvenShare(dayIndex, int64(month.CountDays())))
			}
			days = append(days, dailyShare)
		}
	}
	return sortBillDays(days)
}
