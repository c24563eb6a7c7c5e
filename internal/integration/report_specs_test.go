package integration

import (
	"slices"
	"strings"
	"testing"

	"tokenmargin/analytics/registry"
)

// reportSpec states which identities hold for a report. Lists of JSON keys are separated by spaces.
type reportSpec struct {
	views []reportView
	// nonAdditiveKeys are in both the summary and the rows, but do not sum. All other such keys must sum, apart from
	// the ratios that isRatioKey matches.
	nonAdditiveKeys string
	// sharedKeys have the same definition in every report that lists them.
	sharedKeys string
	// showsClosedFigures is true if the report shows closed months as closed unless restated=true.
	showsClosedFigures bool
	// partitionKeys are summary figures whose values for each month, and for each plan, sum to the unfiltered value.
	partitionKeys string
}

// reportView is one set of parameters of a report.
type reportView struct {
	query string
	// dimension is "customer", "plan" or "month" if each row is one value of that filter, and otherwise empty.
	dimension string
	// rowKey is the JSON key that holds the value of dimension.
	rowKey string
	// nonAdditiveKeys adds to reportSpec.nonAdditiveKeys.
	nonAdditiveKeys string
}

func (v reportView) rowsAreCustomers() bool {
	return v.query == "by=customer" || v.dimension == "customer"
}

// defineGroupedViews returns one view for each of groupings, for a report whose rows are identified by "key".
func defineGroupedViews(groupings string) (views []reportView) {
	for grouping := range strings.FieldsSeq(groupings) {
		view := reportView{query: "by=" + grouping}
		if slices.Contains(filterDimensions, grouping) {
			view.dimension = grouping
			view.rowKey = "key"
		}
		views = append(views, view)
	}
	return views
}

var (
	filterDimensions = []string{"customer", "plan", "month"}
	defaultView      = []reportView{{}}
)

const (
	marginKeys     = "revenue cost cogs margin margin_rate"
	usageGroupings = "model customer feature tier day month provider plan source tag:region"
)

// reportSpecs has one entry for each registered report.
var reportSpecs = map[string]reportSpec{
	"overview": {
		views:              []reportView{{dimension: "month", rowKey: "month"}},
		nonAdditiveKeys:    "customers",
		sharedKeys:         marginKeys + " requests customers",
		showsClosedFigures: true,
		partitionKeys:      "requests cost cogs unpriced_requests",
	},
	"usage": {
		views:         defineGroupedViews(usageGroupings),
		sharedKeys:    "requests cost unpriced_requests",
		partitionKeys: "requests cost output_tokens unpriced_requests",
	},
	"customers": {
		views: []reportView{{dimension: "customer", rowKey: "customer_id"}},
		// Requests without a customer are part of every total, but of no customer's row.
		nonAdditiveKeys:    "unpriced_requests",
		sharedKeys:         marginKeys + " requests unpriced_requests",
		showsClosedFigures: true,
		partitionKeys:      "unattributed_cost",
	},
	"customer": {
		views:              []reportView{{query: "customer=flat-old"}, {query: "customer=unsubscribed"}},
		sharedKeys:         marginKeys + " requests",
		showsClosedFigures: true,
	},
	"plans": {
		views:              []reportView{{query: "by=plan", dimension: "plan", rowKey: "plan"}, {query: "by=month"}},
		nonAdditiveKeys:    "customers unprofitable",
		sharedKeys:         marginKeys + " customers unpriced_requests",
		showsClosedFigures: true,
		partitionKeys:      "cost cogs",
	},
	"cache": {
		views:         defineGroupedViews(usageGroupings),
		sharedKeys:    "cost unpriced_requests",
		partitionKeys: "cost uncached_cost net_savings",
	},
	"free-tier": {views: defaultView},
	"charges":   {views: defaultView, sharedKeys: "cost unpriced_requests", partitionKeys: "cost unpriced_requests"},
	"request":   {views: []reportView{{query: "id=request-0000000000000003"}}},
	"health":    {views: defaultView},
	"revenue": {
		views:              defineGroupedViews("month plan customer"),
		sharedKeys:         "revenue",
		showsClosedFigures: true,
		partitionKeys:      "invoiced credits written_off accrued revenue",
	},
	"invoices":  {views: defaultView},
	"billing":   {views: defaultView, nonAdditiveKeys: "billed_customers"},
	"shortfall": {views: []reportView{{dimension: "customer", rowKey: "customer_id"}}},
	"cogs": {
		views:              defineGroupedViews("month plan customer"),
		sharedKeys:         "cogs",
		showsClosedFigures: true,
		partitionKeys:      "cost overhead payment_fees monthly_costs unreconciled cogs internal_cost",
	},
	"reconciliation": {views: append(defineGroupedViews("day provider model"), reportView{query: "by=month"})},
	"bridge": {
		views: []reportView{
			{query: "by=step"},
			{query: "by=step&from=2024-03&to=2024-04"},
			{query: "by=customer&to=2024-03&against_from=2024-01", dimension: "customer", rowKey: "customer_id"},
		},
		showsClosedFigures: true,
	},
	"cohorts": {
		views:              defineGroupedViews("cohort age cohort-age"),
		nonAdditiveKeys:    "customers",
		sharedKeys:         marginKeys,
		showsClosedFigures: true,
	},
	"projection": {views: defaultView, nonAdditiveKeys: "month revenue cogs margin"}, // The rows are backtests.
	"restatements": {views: []reportView{
		{query: "by=month", dimension: "month", rowKey: "month"},
		// Only the customers whose figures changed have a row.
		{
			query:           "by=customer",
			nonAdditiveKeys: "closed_revenue restated_revenue closed_cogs restated_cogs closed_margin restated_margin",
		},
	}},
	"cache-advice": {views: defaultView},
	"cache-drops":  {views: defaultView},
	"conversations": {views: []reportView{
		{query: "by=length"},
		{query: "by=turn", nonAdditiveKeys: "conversations"},
		{query: "by=feature"},
		{query: "by=threshold"},
	}},
	"drivers":   {views: defineGroupedViews("feature plan customer"), partitionKeys: "requests cost"},
	"tasks":     {views: defineGroupedViews("feature model variant")},
	"compare":   {views: []reportView{{query: "feature=chat"}}},
	"cascades":  {views: defaultView},
	"latency":   {views: defineGroupedViews("feature model tier variant"), partitionKeys: "requests cost"},
	"tiers":     {views: defaultView, partitionKeys: "requests cost tier_saving"},
	"levers":    {views: defaultView, partitionKeys: "cost"},
	"findings":  {views: defaultView},
	"self-host": {views: defineGroupedViews("gpus hour")},
	"calculator": {
		views: []reportView{{query: "by=user&model=large"}, {query: "by=turn&model=large"}},
		// The rows are example users, and the summary is for all users.
		nonAdditiveKeys: "revenue cogs margin",
	},
	"abuse": {views: defineGroupedViews("finding account kind feature")},
}

// isRatioKey reports whether key names a rate, a share, a mean or a percentile, none of which sum.
func isRatioKey(key string) bool {
	return slices.ContainsFunc(strings.Split(key, "_"), func(word string) bool {
		return slices.Contains([]string{"rate", "share", "per", "p50", "p95", "30d", "60d", "90d"}, word)
	})
}

func TestEveryReportHasSpec(t *testing.T) {
	for _, entry := range registry.ListEntries() {
		views := reportSpecs[entry.Name].views
		if len(views) == 0 {
			t.Errorf("report %s has no views in reportSpecs; add an entry that states its identities", entry.Name)
		}
		for _, grouping := range entry.Groupings {
			if !slices.ContainsFunc(
				views,
				func(view reportView) bool { return strings.HasPrefix(view.query, "by="+grouping) },
			) {
				t.Errorf("report %s has no view with by=%s in reportSpecs", entry.Name, grouping)
			}
		}
	}
	for name := range reportSpecs {
		if _, err := registry.FindEntry(name); err != nil {
			t.Errorf("reportSpecs has an entry for %s: %v", name, err)
		}
	}
}
