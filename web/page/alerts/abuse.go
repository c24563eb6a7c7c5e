package alerts

import (
	"net/url"
	"slices"

	"github.com/a-h/templ"

	"tokenmargin/analytics/abuse"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

// findingsPerPage is less than ui.RowsPerPage because each finding is rendered as a paragraph.
const findingsPerPage = 10

var abuseLabels = map[abuse.Kind]struct{ singular, plural string }{
	abuse.Bot:           {singular: "May be a bot", plural: "Bots"},
	abuse.SharedClient:  {singular: "May be one person", plural: "Accounts on one client"},
	abuse.SignupBurst:   {singular: "May be scripted signups", plural: "Bursts of alike signups"},
	abuse.Heavy:         {singular: "Unusually heavy use", plural: "Heavy users"},
	abuse.CostlyFeature: {singular: "A costly habit", plural: "Costly habits"},
}

type abuseReports struct{ findings, kinds, features *abuse.Report }

func buildAbusePage(context *page.Context) (templ.Component, error) {
	context.SetTitle("Free-tier abuse", "")
	if id := context.Layout.CurrentURL.Query().Get("finding"); id != "" {
		result, err := context.RunReportWithOptions[*abuse.Report](
			registry.Abuse,
			context.Filter,
			url.Values{"finding": {id}},
		)
		if err != nil {
			return nil, err
		}
		return abuseAccountsView(context, result), nil
	}
	section, err := page.LazySection{
		Name:         "suspicions",
		Title:        "Suspicions",
		LoadingText:  "Reading the requests of free accounts…",
		BuildContent: buildAbuseFindingsSection,
	}.BuildComponent(context)
	return abuseView(context, section), err
}

func buildAbuseFindingsSection(context *page.Context) (_ templ.Component, err error) {
	var reports abuseReports
	listFilter := context.Filter
	listFilter.GroupBy = ""
	listFilter.Limit = findingsPerPage
	reports.findings, err = context.RunReport[*abuse.Report](registry.Abuse, listFilter)
	if err != nil {
		return nil, err
	}
	reports.kinds, err = context.RunReport[*abuse.Report](registry.Abuse, context.WithGrouping("kind"))
	if err != nil {
		return nil, err
	}
	reports.features, err = context.RunReport[*abuse.Report](registry.Abuse, context.WithGrouping("feature"))
	return abuseFindingsView(context, reports), err
}

func buildAbuseFigures(currency money.Currency, summary abuse.Summary) []ui.Figure {
	return []ui.Figure{
		{
			Key:   "suspected_cost",
			Value: page.FormatRoundedMoney(currency, summary.SuspectedCost),
			Note:  "in " + report.FormatPlural(summary.FindingCount, "finding"),
		},
		{
			Key:   "suspected_share",
			Value: report.FormatPercent(summary.SuspectedShare),
			Note:  page.FormatAmountNote(currency, "of %s", summary.FreeCost),
		},
		{
			Key:   "suspected_accounts",
			Value: report.FormatCount(summary.SuspectedAccountCount),
			Note:  "of " + report.FormatPlural(summary.FreeAccountCount, "free account"),
		},
	}
}

// splitCoverageNotices separates the notices about checks that could not run, so that an empty result is not read as
// absence of abuse.
func splitCoverageNotices(notices []report.Notice) (coverageNotices, otherNotices []report.Notice) {
	for _, notice := range notices {
		if slices.Contains([]string{"summed_rows", "no_client_id", "no_free_use"}, notice.Code) {
			coverageNotices = append(coverageNotices, notice)
		} else {
			otherNotices = append(otherNotices, notice)
		}
	}
	return coverageNotices, otherNotices
}

func buildAbuseKindsTable(context *page.Context, result *abuse.Report) ui.Table {
	return ui.Table{
		Caption:    "Suspicions by kind",
		Report:     result,
		ColumnKeys: []string{"kind", "accounts", "cost=Cost", "suspected_cost=Counted once"},
		GetRowHeader: func(i int) (string, string) {
			kind := result.Rows[i].Kind
			if result.Rows[i].AccountCount == 0 {
				return abuseLabels[kind].plural, ""
			}
			return abuseLabels[kind].plural, ui.SetQueryParameters(
				context.Layout.CurrentURL,
				"search",
				string(kind)+":",
				"offset",
				"",
			) + "#rows"
		},
	}
}

// getFindingRowHeader returns the label and link of the finding's account, or of its account list if it has several.
func getFindingRowHeader(context *page.Context, row abuse.Row) (text, link string) {
	if row.CustomerID != "" {
		return context.GetCustomerRowHeader(row.CustomerID)
	}
	return report.FormatPlural(row.AccountCount, "account"), context.BuildLink("/abuse", "finding", row.FindingID)
}

func buildAbuseAPIURL(context *page.Context, groupBy string) *url.URL {
	return context.BuildAPIURL(registry.Abuse, "by", groupBy, page.LazySectionParameter, "")
}

// getAbuseAccountColumns includes the evidence column only for abuse.CostlyFeature, where it differs per account.
func getAbuseAccountColumns(result *abuse.Report) []string {
	if len(result.Rows) > 0 && result.Rows[0].Kind == abuse.CostlyFeature {
		return []string{"customer_id", "plan", "evidence", "requests", "cost"}
	}
	return []string{"customer_id", "plan", "requests", "cost"}
}
