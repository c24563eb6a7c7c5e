package registry

import (
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/abuse"
	"tokenmargin/analytics/accounting"
	"tokenmargin/analytics/cache"
	"tokenmargin/analytics/calculator"
	"tokenmargin/analytics/conversation"
	"tokenmargin/analytics/cost"
	"tokenmargin/analytics/drivers"
	"tokenmargin/analytics/findings"
	"tokenmargin/analytics/hosting"
	"tokenmargin/analytics/latency"
	"tokenmargin/analytics/margin"
	"tokenmargin/analytics/overview"
	"tokenmargin/analytics/tasks"
	"tokenmargin/analytics/variance"
)

const reviewRateHelp = "What an hour of review costs, in the reporting currency."

var usageGroupings = append(slices.Clip(analytics.UsageGroupings), analytics.TagPrefix)

// entries lists the reports in the order used by the CLI and the API.
var entries = []*Entry{
	Overview, Usage, Customers, Customer, Plans, Cache, FreeTier, Charges, Request, Health,
	Revenue, Invoices, Billing, Shortfall, COGS, Reconciliation, Bridge, Cohorts, Projection, Restatements,
	CacheAdvice, CacheDrops, Conversations, Drivers, Tasks, Compare, Cascades, Latency, Tiers, Levers,
	Findings, SelfHost, Calculator, Abuse,
}

// Margin and cost reports.
var (
	Overview = defineReport("overview", ignoreOptions(overview.BuildReport)).
			requireWholeMonths()

	Usage = defineReport("usage", ignoreOptions(cost.BuildUsageReportWithTags)).
		withGroupings(usageGroupings...)

	Customers = defineReport("customers", ignoreOptions(margin.BuildCustomersReport)).
			requireWholeMonths()

	Customer = defineReport("customer", useFilterOnly(margin.BuildCustomerReport)).
			requireParameter("customer", "the customer report is about one customer; give its id as customer").
			requireWholeMonths()

	Plans = defineReport("plans", buildPlansReport).
		withResultType[*margin.PlansReport]().
		withResultType[*margin.PlanMonthsReport]().
		withGroupings("plan", "month").
		requireWholeMonths()

	Cache = defineReport("cache", ignoreOptions(cache.BuildCacheReport)).
		withGroupings(usageGroupings...)

	FreeTier = defineReport("free-tier", useFilterOnly(margin.BuildFreeTierReport)).
			requireWholeMonths()

	Charges = defineReport("charges", useFilterOnly(cost.BuildChargesReport))

	Request = defineReport("request", explainRequest).
		withOption("id", "The id of the request to explain.").
		requireParameter("id", "the request report explains one request; give its id as id")

	Health = defineReport("health", ignoreOptions(cost.BuildHealthReport))
)

// Finance reports.
var (
	Revenue = defineReport("revenue", useFilterOnly(accounting.BuildRevenueReport)).
		withGroupings(accounting.StatementGroupings...).
		requireWholeMonths()

	Invoices = defineReport("invoices", useFilterOnly(accounting.BuildInvoicesReport))

	Billing = defineReport("billing", useFilterOnly(accounting.BuildBillingReport))

	Shortfall = defineReport("shortfall", useFilterOnly(accounting.BuildShortfallReport)).
			requireWholeMonths()

	COGS = defineReport("cogs", useFilterOnly(accounting.BuildCOGSReport)).
		withGroupings(accounting.StatementGroupings...).
		requireWholeMonths()

	Reconciliation = defineReport("reconciliation", buildReconciliationReport).
			withGroupings(accounting.BillGroupings...).
			withOption("provider", "Only this provider.")

	Bridge = defineReport("bridge", buildBridgeReport).
		withResultType[*variance.StepsReport]().
		withResultType[*variance.CustomerDeltasReport]().
		withGroupings("step", "customer").
		withOption("against_from", "The first month of the earlier period.").
		withOption("against_to", "Its last month.").
		requireWholeMonths()

	Cohorts = defineReport("cohorts", useFilterOnly(variance.BuildCohortsReport)).
		withGroupings(variance.CohortGroupings...).
		requireWholeMonths()

	Projection = defineReport("projection", useFilterOnly(variance.BuildProjectionReport))

	Restatements = defineReport("restatements", buildRestatementsReport).
			withResultType[*accounting.RestatedMonthsReport]().
			withResultType[*accounting.RestatedCustomersReport]().
			withGroupings("month", "customer").
			requireWholeMonths()
)

// Cost optimization reports.
var (
	CacheAdvice = defineReport("cache-advice", ignoreOptions(cache.BuildAdviceReport)).
			requireRawRequests()

	CacheDrops = defineReport("cache-drops", useFilterOnly(cache.BuildCacheDropsReport))

	Conversations = defineReport("conversations", conversation.BuildReport).
			withResultType[*conversation.Report]().
			withResultType[*conversation.CompactedReport]().
			withResultType[*conversation.CompactedFeaturesReport]().
			withResultType[*conversation.ThresholdsReport]().
			withGroupings(conversation.Groupings...).
			withOption("compact_at", "Also give the saving from compacting history whenever it reaches this many tokens.").
			withOption("summary_tokens", "The size of a compacted history; a tenth of the threshold unless given.").
			requireRawRequests()

	Drivers = defineReport("drivers", buildDriversReport).
		withGroupings(drivers.Groupings...).
		withOption("explain", "The key of the row whose factors the summary spells out; the costliest unless given.").
		requireRawRequests().
		requireWholeMonths()

	Tasks = defineReport("tasks", useTaskOptions(tasks.BuildTasksReport)).
		withGroupings(tasks.Groupings...).
		withOption("review_rate", reviewRateHelp).
		requireRawRequests()

	Compare = defineReport("compare", useTaskOptions(tasks.BuildComparisonReport)).
		withOption("review_rate", reviewRateHelp).
		withOption("feature", "The one feature to look at.").
		withOption("variant_a", "The variant to compare against. The default is the most used.").
		withOption("variant_b", "The variant to compare with it. The default is the next most used.").
		withOption("split_date", "Compare the days before this one with the rest, in place of two variants.").
		requireRawRequests()

	Cascades = defineReport("cascades", ignoreOptions(tasks.BuildCascadesReport)).
			requireRawRequests()

	Latency = defineReport("latency", ignoreOptions(latency.BuildLatencyReport)).
		withGroupings(latency.Groupings...).
		requireRawRequests()

	Tiers = defineReport("tiers", ignoreOptions(latency.BuildTiersReport))

	Levers = defineReport("levers", buildLeversReport).
		withOption("scenario", "The text of a scenario, in YAML or JSON, whose levers to stack.")

	Findings = defineReport("findings", ignoreOptions(findings.BuildReport)).
			requireWholeMonths()

	SelfHost = defineReport("self-host", buildSelfHostReport).
			withResultType[*hosting.CurveReport]().
			withResultType[*hosting.HoursReport]().
			withGroupings("gpus", "hour").
			withFields(hosting.SetupFields).
			requireRawRequests()

	Calculator = defineReport("calculator", buildCalculatorReport).
			withResultType[*calculator.UsersReport]().
			withResultType[*calculator.TurnsReport]().
			withGroupings("user", "turn").
			withFields(calculator.ListFields())

	Abuse = defineReport("abuse", buildAbuseReport).
		withGroupings(abuse.Groupings...).
		withOption("finding", "List the accounts of the finding with this id.").
		requireRawRequests()
)
