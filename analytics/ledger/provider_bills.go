package ledger

import (
	"slices"
	"time"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/fx"
	"tokenmargin/internal/money"
)

// ProviderBillDay aggregates one provider's bills for one day in the bill's time zone.
type ProviderBillDay struct {
	Provider string
	Day      calendar.Day
	// Month is the month in the workspace's time zone that the day is assigned to.
	Month calendar.Month
	Parts []billing.BillDay
	// BilledAmount is in the reporting currency. HasAmount is false if the amount is unknown: the day has only token
	// counts, or MissingRate is set.
	BilledAmount money.Amount
	HasAmount    bool
	MissingRate  *fx.MissingRate
	// HasTokenCounts is true if the bills include token counts for the day.
	HasTokenCounts bool
	// IsInUsageWindow is true if the day is within the range for which the workspace has usage.
	IsInUsageWindow bool
	// Zone is the bill's time zone. The ledger aggregates days only in UTC and the workspace's zone; IsZoneApproximate
	// is true if Zone matches neither, in which case the closer one is used.
	Zone                            string
	IsZoneApproximate, IsIncomplete bool
	// IsSpreadFromMonthlyTotal is true if the day holds a share of a monthly amount that the bill listed under one
	// date.
	IsSpreadFromMonthlyTotal bool

	usesWorkspaceZone, excludesPriorityTier bool
}

// IsIncludedInCOGS reports whether the day's difference between billed and logged cost is added to COGS.
func (d *ProviderBillDay) IsIncludedInCOGS() bool {
	return d.HasAmount && d.IsInUsageWindow && !d.IsIncomplete
}

// ExcludesTier reports whether BilledAmount excludes the service tier. Anthropic's cost report excludes Priority Tier.
func (d *ProviderBillDay) ExcludesTier(tier string) bool {
	return d.excludesPriorityTier && tier == "priority"
}

// BillMatch matches logged usage to provider bill days.
type BillMatch struct {
	// Days are sorted by provider and day.
	Days []ProviderBillDay
	// ProviderByDimensions holds the billing provider for each element of Snapshot.Dimensions, or "" if it is unknown.
	ProviderByDimensions []string

	snapshot *Snapshot
	// daysByProvider holds each provider's bill days. Index 0 is the day before the first day with usage.
	daysByProvider map[string][]*ProviderBillDay
}

// MatchBills sums the bills by provider and day.
func (s *Snapshot) MatchBills() *BillMatch {
	match := s.matchBillDays(s.Config.Bills.Days)
	monthlyTotalMonths := match.findMonthlyTotals()
	if len(monthlyTotalMonths) == 0 {
		return match
	}
	match = s.matchBillDays(s.Config.Bills.SpreadOverMonths(monthlyTotalMonths))
	for i := range match.Days {
		billDay := &match.Days[i]
		billDay.IsSpreadFromMonthlyTotal = monthlyTotalMonths[billing.ProviderMonth{
			Provider: billDay.Provider,
			Month:    billDay.Day.GetMonth(),
		}]
	}
	return match
}

func (s *Snapshot) matchBillDays(parts []billing.BillDay) *BillMatch {
	match := &BillMatch{snapshot: s, daysByProvider: map[string][]*ProviderBillDay{}}
	locationByName := map[string]*time.Location{}
	for len(parts) > 0 {
		partCount := 1
		for partCount < len(parts) && parts[partCount].Day == parts[0].Day && parts[partCount].Provider == parts[0].Provider {
			partCount++
		}
		billDay := s.sumBillDay(parts[:partCount])
		s.resolveBillZone(&billDay, locationByName)
		match.Days = append(match.Days, billDay)
		parts = parts[partCount:]
	}
	for i := range match.Days {
		billDay := &match.Days[i]
		if match.daysByProvider[billDay.Provider] == nil {
			match.daysByProvider[billDay.Provider] = make([]*ProviderBillDay, s.LastDay-s.FirstDay+3)
		}
		if billDay.Day >= s.FirstDay-1 && billDay.Day <= s.LastDay+1 {
			match.daysByProvider[billDay.Provider][billDay.Day-s.FirstDay+1] = billDay
		}
	}
	match.ProviderByDimensions = match.resolveBillingProviders()
	return match
}

func (s *Snapshot) sumBillDay(parts []billing.BillDay) ProviderBillDay {
	billDay := ProviderBillDay{
		Provider: parts[0].Provider,
		Day:      parts[0].Day,
		Month:    parts[0].Day.GetMonth(),
		Parts:    parts,
		Zone:     parts[0].Zone,
	}
	billDay.IsInUsageWindow = billDay.Day >= s.FirstDay && billDay.Day <= s.LastDay && s.HasUsageIn(billDay.Month)
	hasPriority := false
	for i := range parts {
		part := &parts[i]
		if part.Measure != billing.MeasureMoney {
			billDay.HasTokenCounts = true
			continue
		}
		billDay.HasAmount = true
		billDay.Zone = part.Zone
		billDay.IsIncomplete = billDay.IsIncomplete || part.IsIncomplete
		hasPriority = hasPriority || !part.Format.IsAnthropic()
		for j := range part.Items {
			item := &part.Items[j]
			amount, isConverted := s.Config.ExchangeTable.ConvertAmount(item.Amount, item.Currency, billDay.Day)
			billDay.BilledAmount = billDay.BilledAmount.Add(amount)
			hasPriority = hasPriority || item.Tier == "priority"
			if !isConverted {
				billDay.MissingRate = &fx.MissingRate{From: item.Currency, To: s.Config.Currency, Day: billDay.Day}
			}
		}
	}
	// Without a USD rate, the logged cost is unknown.
	if billDay.MissingRate == nil && billDay.IsInUsageWindow && !s.Config.CanConvertCosts(billDay.Day) {
		billDay.MissingRate = &fx.MissingRate{From: money.USD, To: s.Config.Currency, Day: billDay.Day}
	}
	billDay.excludesPriorityTier = billDay.HasAmount && !hasPriority
	billDay.HasAmount = billDay.HasAmount && billDay.MissingRate == nil
	return billDay
}

func (s *Snapshot) resolveBillZone(billDay *ProviderBillDay, locationByName map[string]*time.Location) {
	billDay.usesWorkspaceZone = billDay.Zone == s.Config.TimeZone
	if billDay.usesWorkspaceZone || billDay.Zone == "" {
		return
	}
	if locationByName[billDay.Zone] == nil {
		locationByName[billDay.Zone], _ = time.LoadLocation(billDay.Zone) // The zone name was validated at import.
	}
	getUTCOffset := func(zone *time.Location) int {
		_, seconds := billDay.Day.ToTime().Add(12 * time.Hour).In(zone).Zone()
		return seconds
	}
	billOffset := getUTCOffset(locationByName[billDay.Zone])
	distanceFromUTC := max(billOffset, -billOffset)
	distanceFromWorkspace := max(billOffset-getUTCOffset(s.Config.Zone), getUTCOffset(s.Config.Zone)-billOffset)
	billDay.usesWorkspaceZone = distanceFromWorkspace < distanceFromUTC
	billDay.IsZoneApproximate = min(distanceFromWorkspace, distanceFromUTC) > 0
}

// ForEachUsage calls visit for the logged usage on each bill day, by plan and then by day. A bill day just outside the
// usage window that overlaps logged usage gets IsInUsageWindow set and is assigned to that usage's month.
func (m *BillMatch) ForEachUsage(visit func(*ProviderBillDay, *DailyUsage, *UsageDimensions)) {
	snapshot := m.snapshot
	daysByDimensions := make([][]*ProviderBillDay, len(snapshot.Dimensions))
	for i, provider := range m.ProviderByDimensions {
		daysByDimensions[i] = m.daysByProvider[provider]
	}
	if !slices.ContainsFunc(daysByDimensions, func(days []*ProviderBillDay) bool { return days != nil }) {
		return
	}
	firstDay := calendar.MaxDay
	lastDay := calendar.Day(0)
	for i := range m.Days {
		firstDay = min(firstDay, m.Days[i].Day)
		lastDay = max(lastDay, m.Days[i].Day)
	}
	for _, planUsage := range snapshot.UsageByPlan {
		usageRows := planUsage.Daily.SelectRange(max(firstDay-1, snapshot.FirstDay), min(lastDay+1, snapshot.LastDay)+1)
		for i := range usageRows {
			dailyUsage := &usageRows[i]
			days := daysByDimensions[dailyUsage.DimensionsIndex]
			dimensions := snapshot.Dimensions[dailyUsage.DimensionsIndex]
			dayIndex := dailyUsage.Day - snapshot.FirstDay + 1
			if days == nil {
				continue
			}
			billDay := days[dayIndex+calendar.Day(dimensions.key.DayShift)]
			if billDay == nil || billDay.usesWorkspaceZone {
				billDay = days[dayIndex]
				if billDay == nil || !billDay.usesWorkspaceZone {
					continue
				}
			}
			if !billDay.IsInUsageWindow {
				billDay.IsInUsageWindow = true
				billDay.Month = dailyUsage.Day.GetMonth()
			}
			visit(billDay, dailyUsage, dimensions)
		}
	}
}
