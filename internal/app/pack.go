package app

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/accounting"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/margin"
	"tokenmargin/analytics/overview"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// Pack holds one month's reports, all computed from one snapshot.
type Pack struct {
	accounting.MonthCloseStatus
	Currency  money.Currency
	CreatedAt time.Time
	// StatusLabel is a short label for the month's state.
	StatusLabel string
	// BasisNotes describes the basis of the figures, as (label, text) pairs.
	BasisNotes [][2]string
	// Previous is the preceding month, or nil if it has no data.
	Current, Previous *margin.MonthRow
	Notices           []report.Notice
	Sections          []PackSection
}

// PackSection is one report of a pack.
type PackSection struct {
	// Name is short enough for a worksheet tab. Description explains the rows.
	Name, Title, Description string
	// Report is nil if it is unavailable for the month. Description then gives the reason.
	Report report.AnyReport
	// ColumnKeys lists the columns shown on the printed page. The workbook includes all columns.
	ColumnKeys []string
	// EmptyMessage is printed if the report has no rows. If it is "", the page omits such a section.
	EmptyMessage string
	HasTotals    bool
	// IsTruncatable is true if the printed page shows only the first rows.
	IsTruncatable bool

	entry *registry.Entry
	query string
	// usesCurrentData is true for reports that closing a month does not snapshot.
	usesCurrentData bool
}

var packSections = []PackSection{
	{Name: "Margin", Title: "Against the month before", entry: registry.Overview,
		ColumnKeys: []string{"month", "customers", "requests", "revenue", "cost", "cogs", "margin", "margin_rate"}},
	{Name: "Plans", Title: "Margin by plan", entry: registry.Plans, HasTotals: true,
		ColumnKeys: []string{"plan", "customers", "unprofitable", "revenue", "cogs", "margin", "margin_rate"}},
	{Name: "Revenue", Title: "Revenue by plan", entry: registry.Revenue, query: "by=plan", HasTotals: true,
		ColumnKeys: []string{"key=Plan", "invoiced", "credits", "written_off", "accrued", "revenue"}},
	{Name: "COGS", Title: "COGS by plan", entry: registry.COGS, query: "by=plan", HasTotals: true,
		ColumnKeys: []string{"key=Plan", "cost", "overhead", "payment_fees", "monthly_costs", "unreconciled", "cogs"}},
	{
		Name:        "Bridge",
		Title:       "Why margin moved",
		Description: "From the month before.",
		entry:       registry.Bridge,
		HasTotals:   true,
		ColumnKeys:  []string{"step", "revenue_effect", "cogs_effect", "margin_effect", "margin_points"},
	},
	{
		Name:            "Reconciliation",
		Title:           "Logged against billed cost",
		entry:           registry.Reconciliation,
		query:           "by=provider",
		HasTotals:       true,
		usesCurrentData: true,
		EmptyMessage:    "No provider's bill covers the month, so COGS rests on the logs alone.",
		ColumnKeys: []string{
			"key=Provider",
			"logged_cost",
			"billed_cost",
			"difference",
			"missing_traffic",
			"rate_difference",
			"unexplained",
		},
	},
	{
		Name:          "Customers",
		Title:         "Customers",
		Description:   "Costliest first. Cost without a customer is in the table of plans.",
		entry:         registry.Customers,
		IsTruncatable: true,
		ColumnKeys:    []string{"customer_id", "plan", "requests", "revenue", "cogs", "margin", "margin_rate"},
	},
	{
		Name:            "Usage",
		Title:           "Usage by model",
		entry:           registry.Usage,
		query:           "by=model",
		IsTruncatable:   true,
		HasTotals:       true,
		usesCurrentData: true,
		ColumnKeys: []string{
			"key=Model",
			"requests",
			"uncached_input_tokens",
			"cache_read_tokens",
			"output_tokens",
			"cost",
		},
	},
	{
		Name:         "Restatements",
		Title:        "Restatements",
		Description:  "Each closed month up to this one: today's figures less the closed ones.",
		entry:        registry.Restatements,
		query:        "from=",
		HasTotals:    true,
		EmptyMessage: "No month up to this one is closed.",
		ColumnKeys: []string{
			"month",
			"revenue_change",
			"cogs_change",
			"closed_margin",
			"restated_margin",
			"margin_change",
		},
	},
	{
		Name:          "Restated customers",
		Title:         "Who was restated",
		Description:   "In this month, the largest change in margin first.",
		entry:         registry.Restatements,
		query:         "by=customer",
		IsTruncatable: true,
		HasTotals:     true,
		ColumnKeys:    []string{"customer_id", "requests_change", "revenue_change", "cogs_change", "margin_change"},
	},
}

// BuildPack builds a month's reports. query accepts month and restated; month defaults to the latest completed month.
func (r *Reports) BuildPack(ctx context.Context, query url.Values) (pack *Pack, err error) {
	filter, err := analytics.ParseFilter(url.Values{"restated": query["restated"]})
	if err != nil {
		return nil, err
	}
	pack = &Pack{CreatedAt: r.now().UTC()}
	return pack, r.ledger.ReadSnapshot(ctx, func(snapshot *ledger.Snapshot) error {
		if err := pack.selectMonth(snapshot, query.Get("month")); err != nil {
			return err
		}
		pack.Currency = snapshot.Config.Currency
		for _, section := range packSections {
			if err := pack.addSection(ctx, snapshot, section, url.Values{"restated": query["restated"]}); err != nil {
				return err
			}
		}
		pack.setBasisNotes(snapshot, filter.IsRestated)
		return nil
	})
}

func (p *Pack) selectMonth(snapshot *ledger.Snapshot, monthText string) error {
	filter := analytics.UnrestrictedFilter
	if monthText != "" {
		month, err := ParseMonth(monthText)
		if err != nil {
			return err
		}
		filter = filter.WithMonths(month, month)
	}
	monthEnds := accounting.ListMonthCloseStatuses(snapshot, filter, p.CreatedAt)
	if len(monthEnds) == 0 {
		return usererror.Newf(
			"there is no usage in %s, so there is no pack; `tokenmargin months` lists the months",
			cmp.Or(monthText, "any month"),
		)
	}
	for i, monthEnd := range monthEnds {
		if i == 0 || monthEnd.State != accounting.MonthRunning {
			p.MonthCloseStatus = monthEnd
		}
	}
	return nil
}

func (p *Pack) addSection(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	packSection PackSection,
	query url.Values,
) error {
	query["from"] = []string{p.Month.String()}
	query["to"] = []string{p.Month.String()}
	sectionQuery, _ := url.ParseQuery(packSection.query)
	maps.Copy(query, sectionQuery)
	if packSection.entry == registry.Overview {
		query.Set("from", max(0, p.Month-1).String())
	}
	filter, err := analytics.ParseFilter(query)
	if err != nil {
		return err
	}
	packSection.Report, err = packSection.entry.Run(ctx, snapshot, filter, query)
	if usererror.IsUserError(err) { // For example, a bridge whose previous month has no usage.
		packSection.Report = nil
		packSection.Description = "Not available: " + err.Error() + "."
		p.Sections = append(p.Sections, packSection)
		return nil
	} else if err != nil {
		return err
	}
	if overview, ok := packSection.Report.(*overview.Report); ok {
		// Drop the findings and summary, which cover both months.
		packSection.Report = report.NewRowsReport(overview.Rows)
		p.setComparisonMonths(overview.Rows)
		if p.Previous != nil && p.Previous.IsPartial {
			packSection.Description = "The data covers only part of " + p.Previous.Month.String() + "."
		}
	}
	if packSection.usesCurrentData && !filter.IsRestated &&
		slices.ContainsFunc(
			packSection.Report.GetNotices(),
			func(notice report.Notice) bool { return notice.Code == "restated" },
		) {
		packSection.Description = strings.TrimSpace(
			packSection.Description + " These are today's figures, not the closed ones.",
		)
	}
	for _, notice := range packSection.Report.GetNotices() {
		if !slices.Contains(p.Notices, notice) {
			p.Notices = append(p.Notices, notice)
		}
	}
	p.Sections = append(p.Sections, packSection)
	return nil
}

func (p *Pack) setComparisonMonths(rows []margin.MonthRow) {
	p.Current = &margin.MonthRow{Month: p.Month, MarginRate: report.UndefinedShare}
	for i := range rows {
		if rows[i].Month == p.Month {
			p.Current = &rows[i]
		} else {
			p.Previous = &rows[i]
		}
	}
}
