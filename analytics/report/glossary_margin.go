package report

// marginGlossary defines the metrics of margin, cost distribution, the prompt cache, the free tier and scenarios.
var marginGlossary = map[string]glossaryEntry{
	"revenue": {
		label:      "Revenue",
		definition: "What these days earn: invoices without tax, discounts and refunds, spread over their service periods. Where no invoice covers a day, the plan's fees and usage charges stand in.",
	},
	"cost": {
		label:      "Request cost",
		definition: "What providers charge for the requests: each token count times the rate in force at the time, plus tool fees. A billed cost in the logs wins over the calculation.",
	},
	"cogs": {
		label:      "COGS",
		definition: "Cost of goods sold: request cost, overhead, payment fees, monthly costs, and any gap to the providers' bills. Internal traffic, salaries and marketing stay out.",
	},
	"margin":      {label: "Margin", definition: "Revenue less COGS."},
	"margin_rate": {label: "Margin rate", definition: "Margin divided by revenue."},
	"requests": {
		label:      "Requests",
		definition: "Calls to a model. Each counts once, however often it was imported.",
	},
	"customers":   {label: "Customers", definition: "Customers with a subscription or usage in the period."},
	"customer_id": {label: "Customer", definition: ""},

	"uncached_input_tokens": {
		label:      "Uncached input",
		definition: "Prompt tokens that were neither read from the cache nor written to it.",
	},
	"cache_read_tokens": {label: "Cache reads", definition: "Prompt tokens served from the provider's cache."},
	"cache_write_tokens": {
		label:      "Cache writes",
		definition: "Prompt tokens written to the cache for its standard lifetime.",
	},
	"cache_write_long_tokens": {
		label:      "Long writes",
		definition: "Prompt tokens written to the cache for its longer lifetime.",
	},
	"output_tokens": {label: "Output", definition: "Generated tokens, reasoning included."},
	"unpriced_requests": {
		label:      "Unpriced",
		definition: "Requests whose model has no known rate and that carry no cost of their own. They add no cost, so every cost that includes them is too low.",
	},

	"mean": {
		label:      "Mean",
		definition: "Average request cost per customer per month. Partial months are left out unless there is no other.",
	},
	"p50": {
		label:      "Median",
		definition: "Half of the customer-months cost this much or less (nearest rank).",
	},
	"p90": {
		label:      "90th percentile",
		definition: "Nine in ten customer-months cost this much or less (nearest rank).",
	},
	"p99": {
		label:      "99th percentile",
		definition: "99 in 100 customer-months cost this much or less (nearest rank).",
	},
	"top_1pct_share": {
		label:      "Top 1% share",
		definition: "The share of customers' request cost that the costliest 1% of them cause.",
	},
	"top_5pct_share": {
		label:      "Top 5% share",
		definition: "The share of customers' request cost that the costliest 5% of them cause.",
	},
	"top_10pct_share": {
		label:      "Top 10% share",
		definition: "The share of customers' request cost that the costliest 10% of them cause.",
	},
	"unprofitable": {
		label:      "Customers at a loss",
		definition: "Customers with revenue above zero and margin below zero over the period. Free users are counted under the free tier.",
	},
	"loss": {
		label:      "Their loss",
		definition: "How far the COGS of the customers at a loss exceeds their revenue.",
	},
	"unattributed_cost": {
		label:      "Unattributed cost",
		definition: "Request cost that names no customer. It is in every total and in no per-customer figure.",
	},
	"paying": {label: "Paying", definition: "Customer-months with revenue."},
	"free":   {label: "Free", definition: "Customer-months without revenue."},
	"whale_curve": {
		label:      "Whale curve",
		definition: "Cumulative margin with customers sorted from best to worst. The drop from its peak is what the tail eats.",
	},

	"loss_share": {
		label:      "At a loss",
		definition: "The share of the plan's paying customers whose COGS on it exceeds their revenue from it.",
	},
	"margin_rate_p10": {
		label:      "Margin rate, worst tenth",
		definition: "One in ten paying customers of the plan has this margin rate or less.",
	},
	"margin_rate_p50": {
		label:      "Margin rate, median",
		definition: "Half of the plan's paying customers have this margin rate or less.",
	},
	"margin_rate_p90": {
		label:      "Margin rate, best tenth",
		definition: "Nine in ten paying customers of the plan have this margin rate or less.",
	},
	"break_even_cost": {
		label:      "Break-even cost",
		definition: "The request cost in a month at which one seat on the plan earns nothing, at the plan's own mix of models and tokens. There is none if usage charges always keep up.",
	},
	"break_even_tokens": {
		label:      "Break-even tokens",
		definition: "The tokens in a month at which one seat on the plan earns nothing, at the plan's own mix.",
	},
	"break_even_percentile": {
		label:      "Months below it",
		definition: "The share of the plan's whole customer-months that stay at or below break-even, per seat.",
	},

	"uncached_cost": {
		label:      "Without cache",
		definition: "The same requests with every prompt token at the input rate of their own tier and band.",
	},
	"read_savings": {
		label:      "Read savings",
		definition: "Cache reads times the difference between the input rate and the read rate.",
	},
	"write_premium": {
		label:      "Write premium",
		definition: "Cache writes times the difference between the write rate and the input rate.",
	},
	"billed_difference": {
		label:      "Billed difference",
		definition: "Billed or estimated cost less calculated cost, where the logs carried one that was used.",
	},
	"net_savings": {
		label:      "Net savings",
		definition: "Read savings less the write premium. It is negative where prompts are written to the cache and seldom read.",
	},
	"hit_rate": {label: "Hit rate", definition: "Cache reads divided by all prompt tokens."},
	"input_saving_rate": {
		label:      "Off input",
		definition: "Net savings as a share of what the prompts alone would cost without a cache.",
	},
	"total_saving_rate": {
		label:      "Off the total",
		definition: "Net savings as a share of the whole cost without a cache. Caching never touches output.",
	},

	"cohort": {label: "Cohort", definition: "The month of a signup's first subscription or request."},
	"signups": {
		label:      "Signups",
		definition: "Customers whose first day is on a free plan or a trial. Those who were there before the data began are not signups.",
	},
	"converted": {
		label:      "Converted",
		definition: "Signups who later started a paid plan, by the period's end.",
	},
	"conversion_rate": {
		label:      "Conversion",
		definition: "Converted divided by signups. Young cohorts have had less time.",
	},
	"conversion_30d": {
		label:      "In 30 days",
		definition: "Conversion within 30 days, among signups seen that long.",
	},
	"conversion_60d": {
		label:      "In 60 days",
		definition: "Conversion within 60 days, among signups seen that long.",
	},
	"conversion_90d": {
		label:      "In 90 days",
		definition: "Conversion within 90 days, among signups seen that long.",
	},
	"free_cogs":           {label: "Free COGS", definition: "The signups' COGS while on a free plan or a trial."},
	"cost_per_conversion": {label: "Cost per conversion", definition: "Free COGS divided by converted signups."},
	"ltv": {
		label:      "Lifetime value",
		definition: "The converts' margin per paid month, times their expected paid months: one over their monthly churn, at most 36.",
	},
	"lifetime_free_cogs": {
		label:      "Lifetime free COGS",
		definition: "Free COGS per signup over 36 months: as observed, then falling at the observed rate.",
	},
	"net_per_signup": {
		label:      "Net per signup",
		definition: "Conversion times lifetime value, less lifetime free COGS. Above zero, the free tier pays.",
	},
	"break_even_rate": {
		label:      "Break-even conversion",
		definition: "The conversion rate at which the free tier pays for itself: lifetime free COGS divided by lifetime value.",
	},
	"payback": {
		label:      "Payback to date",
		definition: "The converts' margin so far less all signups' free COGS so far. Nothing is projected.",
	},
	"converted_margin": {
		label:      "Converts' margin",
		definition: "The margin that converted signups have earned on paid plans so far.",
	},
	"earlier_free_cogs": {
		label:      "Other free COGS",
		definition: "COGS on free plans of customers who are not signups of the period, such as those who were there before the data began.",
	},

	"baseline_revenue":      {label: "Revenue today", definition: "Revenue over the period under the plans in force."},
	"baseline_cogs":         {label: "COGS today", definition: "COGS over the period as it really was."},
	"baseline_margin":       {label: "Margin today", definition: "Margin over the period as it really was."},
	"customers_paying_more": {label: "Paying more", definition: "Customers whose revenue over the period rises."},
	"customers_limited": {
		label:      "Hitting a limit",
		definition: "Customers whom a limit or guard of the scenario blocks or downshifts at least once.",
	},
	"customers_affected": {
		label:      "Affected",
		definition: "Customers who pay more or hit a limit. Being cut off hurts as much as paying more.",
	},
	"break_even_churn": {
		label:      "Break-even churn",
		definition: "The share of affected paying customers who could leave before the change is a loss.",
	},
	"break_even_conversions": {
		label:      "Break-even conversions",
		definition: "How many conversions the change could cost before it is a loss: its gain on free plans divided by the lifetime value of a convert.",
	},
	"bill_variation": {
		label:      "Bill variation",
		definition: "The average change from one whole cycle's bill to the next, as a share of the average bill.",
	},

	"suspected_cost": {
		label:      "Suspected cost",
		definition: "The request cost of suspected accounts on their free days; for a costly habit alone, that of its costly requests. An account that fits several kinds counts once, under the first.",
	},
	"suspected_share": {
		label:      "Share of free cost",
		definition: "Suspected cost divided by the request cost of all free days.",
	},
	"suspected_accounts": {
		label:      "Suspected accounts",
		definition: "Accounts in at least one finding. A pattern in the logs is a reason to look, not proof.",
	},
	"free_request_cost": {
		label:      "Free request cost",
		definition: "The request cost of customers' days on a free plan or a trial, without overhead.",
	},
	"free_accounts": {
		label:      "Free accounts",
		definition: "Customers with usage on a free plan or a trial in the period.",
	},
}
