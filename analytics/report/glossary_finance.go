package report

// financeGlossary defines the metrics of revenue, COGS, provider bills, the bridge and closed months.
var financeGlossary = map[string]glossaryEntry{
	"invoiced": {
		label:      "Invoiced",
		definition: "Invoices after discounts and without tax, spread over the days of their service periods. Drafts and void invoices add nothing.",
	},
	"credits": {
		label:      "Credits and refunds",
		definition: "Credit notes and refunds without tax, spread over the same days as the invoices that they correct.",
	},
	"written_off": {label: "Written off", definition: "Invoices marked uncollectible."},
	"accrued": {
		label:      "Not invoiced",
		definition: "What plans and usage imply on days that no invoice covers, such as this cycle's overage.",
	},
	"deferred": {
		label:      "Deferred",
		definition: "Invoiced for days after the last one with usage, such as the rest of an annual plan. It is not revenue yet.",
	},
	"invoiced_outside_data": {
		label:      "Outside the data",
		definition: "Invoiced for days before the first one with usage, or for months without any. No cost is known to set it against.",
	},
	"underbilled": {
		label:      "Invoiced too low",
		definition: "How far invoices, before credit notes, fall below what the plan and usage imply for the same days. Gaps of up to a day's worth are ignored.",
	},
	"uninvoiced_fees": {
		label:      "Fees never invoiced",
		definition: "Plan fees whose invoice was due while other invoices were issued, but is missing.",
	},
	"uninvoiced_usage": {
		label:      "Usage never invoiced",
		definition: "Usage charges of ended cycles whose invoice was due while other invoices were issued, but is missing.",
	},
	"shortfall": {
		label:      "Shortfall",
		definition: "What plans and usage imply, less what was invoiced. A discount that only the billing system knows shows here too.",
	},

	"overhead": {
		label:      "Overhead",
		definition: "The percentage of request cost that is set with the plans, for retrieval, gateway and moderation.",
	},
	"payment_fees": {
		label:      "Payment fees",
		definition: "What payments say that they cost, or else your percentage and fixed fee. They are spread like the revenue that they collect.",
	},
	"monthly_costs": {
		label:      "Monthly costs",
		definition: "Bills such as a vector database or rented GPUs, shared out by cost, requests, tokens or evenly. A partial month bears its days' share.",
	},
	"unreconciled": {
		label:      "Unreconciled",
		definition: "What providers billed less what the logs cost, on the days that their bills cover.",
	},
	"internal_cost": {
		label:      "Internal, not COGS",
		definition: "The request cost of the customers, features and sources that are marked as internal or test traffic.",
	},

	"logged_cost": {
		label:      "Logged cost",
		definition: "The request cost in the logs, on the days that the provider's bill covers and in the bill's own time zone.",
	},
	"billed_cost": {
		label:      "Billed cost",
		definition: "What the provider charged for use, without tax or credit top-ups.",
	},
	"difference_rate": {label: "Share of bill", definition: "Billed less logged cost, divided by billed cost."},
	"missing_traffic": {
		label:      "Missing traffic",
		definition: "The bill's tokens less the logged ones, at your prices. It is negative where the logs hold more than was billed.",
	},
	"rate_difference": {
		label:      "Rate difference",
		definition: "What was billed, less what the bill's own tokens cost at your prices: a discount, a surcharge, another tier or a price that is out of date.",
	},
	"unexplained": {
		label:      "Unexplained",
		definition: "The difference where the bill has no token counts to split it by.",
	},
	"difference_in_cogs": {
		label:      "In COGS",
		definition: "The part of billed less logged cost that enters total COGS, as (unreconciled): all of it but days outside the workspace's usage, and a day that was not over.",
	},
	"logged_input_tokens": {label: "Logged input", definition: ""},
	"billed_input_tokens": {
		label:      "Billed input",
		definition: "Prompt tokens, cached or not, as the provider counted them.",
	},
	"logged_output_tokens": {label: "Logged output", definition: ""},
	"billed_output_tokens": {label: "Billed output", definition: ""},

	"revenue_effect": {label: "Revenue effect", definition: "How much revenue rose, or fell."},
	"cogs_effect":    {label: "COGS effect", definition: "How much COGS rose, or fell. A rise lowers the margin."},
	"margin_effect": {
		label:      "Margin effect",
		definition: "The revenue effect less the COGS effect. The rows add up to the change in margin exactly.",
	},
	"margin_points": {
		label:      "Margin points",
		definition: "The change in margin rate, in percentage points, that a step brings after those above it.",
	},
	"main_step": {label: "Main cause", definition: "The step that changed this customer's margin most."},

	"calendar": {
		label:      "Calendar",
		definition: "The difference in the periods' lengths, and the same fee accruing unevenly over months with more or fewer days.",
	},
	"new_customers": {
		label:      "New customers",
		definition: "Customers who pay in the later period and did not in the earlier, converts included, and the first full period of those who joined during the earlier one.",
	},
	"lost_customers": {
		label:      "Lost customers",
		definition: "Customers who paid in the earlier period and stopped before the later one, or during it.",
	},
	"free_tier": {
		label:      "Free tier",
		definition: "More or fewer free users and trials, and how much they use.",
	},
	"usage_per_customer": {
		label:      "Usage per customer",
		definition: "Paying customers using more or less, on their earlier plans and at their earlier cost per token.",
	},
	"model_mix": {
		label:      "Model mix",
		definition: "The same tokens moving between models, service tiers and prompt-size bands, at the earlier rates.",
	},
	"provider_rates": {
		label:      "Provider rates",
		definition: "What providers charge for the same model, in dollars.",
	},
	"cache": {
		label:      "Cache",
		definition: "The share of prompt tokens that is read from the cache or written to it.",
	},
	"plan_mix": {
		label:      "Plan mix",
		definition: "Paying customers changing their plans or seats, at the earlier prices.",
	},
	"price": {
		label:      "Price",
		definition: "What the same plan and usage are charged: new prices, discounts, custom fees, and invoices that depart from the plan.",
	},
	"exchange_rates": {
		label:      "Exchange rates",
		definition: "Revenue and provider cost in other currencies being worth more or less.",
	},
	"other_cogs": {
		label:      "Other COGS",
		definition: "Payment fees, monthly costs, and the gap between providers' bills and the logs.",
	},

	"months_since_signup": {
		label:      "Months since signup",
		definition: "Calendar months since the customer's first subscription or request; 0 is that month itself.",
	},
	"margin_per_customer": {
		label:      "Per customer",
		definition: "Margin divided by the customers with a subscription or usage in the row.",
	},

	"projected": {
		label:      "Projected",
		definition: "The month so far, with each day to come repeating its weekday in the last two weeks, billed on the subscriptions known today.",
	},
	"projected_cogs":    {label: "Projected COGS", definition: ""},
	"projected_revenue": {label: "Projected revenue", definition: ""},
	"revenue_error": {
		label:      "Revenue error",
		definition: "Actual less projected revenue, as a share of the projection.",
	},
	"cogs_error": {label: "COGS error", definition: "Actual less projected COGS, as a share of the projection."},
	"margin_error": {
		label:      "Margin error",
		definition: "Actual less projected margin, as a share of projected revenue, or of projected COGS if that is larger.",
	},

	"closed_revenue": {label: "Revenue as closed", definition: ""},
	"closed_cogs":    {label: "COGS as closed", definition: ""},
	"closed_margin": {
		label:      "Margin as closed",
		definition: "The margin when the month was closed. Reports keep showing it, whatever is imported or changed later.",
	},
	"restated_revenue": {label: "Revenue today", definition: ""},
	"restated_cogs":    {label: "COGS today", definition: ""},
	"restated_margin": {
		label:      "Margin today",
		definition: "The margin of a closed month under today's data, prices and plans.",
	},
	"restated_customers": {label: "Customers restated", definition: ""},
	"restatement": {
		label:      "Restatement",
		definition: "What a closed month's margin would be today, less what it was when closed. Reopen the month and close it again to take the difference in.",
	},
}
