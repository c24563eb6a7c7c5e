package report

// costGlossary defines the metrics of the cost driver and cost saving reports.
var costGlossary = map[string]glossaryEntry{
	"monthly_cost_today": {label: "Cost a month today", definition: "Request cost as logged, for 30 days."},
	"monthly_no_cache": {
		label:      "No cache",
		definition: "What 30 days of the same requests would cost without a prompt cache.",
	},
	"monthly_short_cache": {
		label:      "Short",
		definition: "What they would cost under the model's short lifetime, which is 5 minutes for most.",
	},
	"monthly_long_cache": {
		label:      "Long",
		definition: "What they would cost under the model's long lifetime, if it has one: an hour for Claude, and 12 or 24 hours for GPT.",
	},
	"monthly_cache_saving": {
		label:      "Saving a month",
		definition: "Today's cost less that of the recommended policy, for 30 days. It is 0 where the advice is to change nothing.",
	},
	"replay_error": {
		label:      "Replay error",
		definition: "How much of the saving would go if 15% of the reads that the logs do not show failed to happen.",
	},
	"saving_is_upper_bound": {
		label:      "Upper bound",
		definition: "The saving rests on a prefix that no logged read has measured, and that is taken to be as long as its shortest prompt.",
	},
	"policy_today": {
		label:      "Policy today",
		definition: "The lifetime that the logs show: none, short or long.",
	},
	"recommended_policy": {label: "Recommended", definition: "The lifetime to use: none, short or long."},
	"cache_advice":       {label: "Advice", definition: ""},
	"cache_changes": {
		label:      "Changes advised",
		definition: "The features and models on which another use of the cache would cost less, beyond the replay's error.",
	},
	"replayed_share": {
		label:      "Replayed",
		definition: "The share of requests that could be replayed. The others count as logged under every policy.",
	},
	"replayed_days": {
		label:      "Days replayed",
		definition: "The last 30 days of the period, or all of a shorter one. Months without usage are left out.",
	},
	"fell_on": {
		label:      "Fell on",
		definition: "The first day of a fall in the hit rate of 20 points or more that lasted at least 5 days.",
	},
	"recovered_on": {
		label:      "Recovered on",
		definition: "The first day on which the hit rate was more than halfway back.",
	},
	"hit_rate_before": {
		label:      "Hit rate before",
		definition: "The hit rate of the 28 days before the fall, at the later mix of plans and tiers.",
	},
	"hit_rate_after": {label: "Hit rate after", definition: "The hit rate while the drop lasted."},
	"drop_cost": {
		label:      "Cost of the drop",
		definition: "What the cache would have saved at its earlier rate of savings, less what it did save.",
	},
	"monthly_drop_cost": {label: "Cost a month", definition: "The cost of a drop that still lasts, for 30 days."},
	"drops":             {label: "Drops", definition: ""},

	"conversations": {
		label:      "Conversations",
		definition: "Distinct conversation ids, within each customer, that have a request in the period.",
	},
	"resent_tokens": {
		label:      "Resent tokens",
		definition: "History sent again: a turn's prompt, up to the previous prompt plus its answer, less the first turn's prompt.",
	},
	"resent_share": {
		label:      "Resent share",
		definition: "Resent tokens divided by all prompt tokens of conversations.",
	},
	"resent_cost": {
		label:      "Cost of history",
		definition: "What the resent tokens cost as they were billed: little where they were read from the cache, and the input rate or more where they were not.",
	},
	"cost_per_conversation": {label: "Cost a conversation", definition: ""},
	"continued_conversations": {
		label:      "Began earlier",
		definition: "Conversations with a turn before the period.",
	},
	"requests_outside_conversations": {label: "Requests outside conversations", definition: ""},
	"cost_outside_conversations": {
		label:      "Cost outside conversations",
		definition: "The cost of requests without a conversation id, and of rows that are sums.",
	},

	"compact_at": {
		label:      "Compact at",
		definition: "The size of resent history, in tokens, at which a summary replaces it.",
	},
	"summary_tokens": {
		label:      "Summary size",
		definition: "The assumed size of each summary, in tokens: a tenth of the threshold unless you give one.",
	},
	"shorter_prompts": {
		label:      "Shorter prompts",
		definition: "What the turns after a compaction save by sending less.",
	},
	"summarising_cost": {
		label:      "Summarising calls",
		definition: "One call for each compaction, which reads the history and writes the summary on the conversation's own model.",
	},
	"broken_cache_cost": {
		label:      "Broken cache",
		definition: "What it costs that no cache has seen the new summary: it is written, where the old history was read.",
	},
	"compaction_saving": {
		label:      "Net saving",
		definition: "Shorter prompts, less the summarising calls and the broken cache. It is negative where conversations end too soon after a compaction, or their history was cheap to read from the cache.",
	},
	"compaction_saving_rate": {
		label:      "Off conversations",
		definition: "The net saving as a share of what the conversations cost.",
	},

	"input_cost_share": {
		label:      "Input share of cost",
		definition: "What prompts cost, after the cache, as a share of request cost.",
	},
	"output_cost_share": {
		label:      "Output share of cost",
		definition: "What generated tokens cost, reasoning included, as a share of request cost.",
	},
	"reasoning_cost_share": {
		label:      "Reasoning share of cost",
		definition: "What reasoning tokens cost, as a share of request cost. They are a part of output.",
	},
	"undivided_cost": {
		label:      "Undivided cost",
		definition: "Cost from the logs for models with no known rate, which cannot be split into input and output.",
	},
	"cost_multiple": {
		label:      "Times typical",
		definition: "Request cost a day against the average of its peers: for a customer its plan, for a plan all customers, for a feature all features. The factors multiply to it.",
	},
	"median_multiple": {
		label:      "Median multiple",
		definition: "Half of the rows have this multiple or less. It is far below 1 where a few heavy users lift the average.",
	},
	"requests_multiple": {
		label:      "× Requests",
		definition: "How often it is used, against typical. A use is one task, or one request outside any task. Steps and retries that the logs do not mark count here.",
	},
	"steps_multiple": {
		label:      "× Agent steps",
		definition: "First attempts for each use, against typical. It needs task_id.",
	},
	"retries_multiple": {
		label:      "× Retries",
		definition: "Calls for each first attempt, against typical. It needs attempt, and counts escalations too.",
	},
	"context_multiple": {
		label:      "× Context",
		definition: "How its prompt size changes the cost of the typical call. Twice the prompt is less than twice the cost, since output is paid for too.",
	},
	"output_multiple": {
		label:      "× Output",
		definition: "How the size of its answers, reasoning included, then changes the cost of a call.",
	},
	"cache_multiple": {
		label:      "× Cache",
		definition: "How its shares of cache reads and writes then change the cost of a call. Above 1, it gains less from the cache than is typical.",
	},
	"model_multiple": {
		label:      "× Model tier",
		definition: "What its calls cost against calls of the same size and cache use at the typical prices. It holds models, service tiers, long-prompt rates and tool fees.",
	},
	"main_driver": {
		label:      "Main driver",
		definition: "The factor that does most to make it dearer than typical or, if it is cheaper, to make it cheaper.",
	},

	"tasks": {
		label:      "Tasks",
		definition: "A task is the calls of one customer that share a task_id. It belongs to the period in which it began, and to the feature, model and variant of its first attempt.",
	},
	"passed": {label: "Passed", definition: "Tasks of which any call says that it passed."},
	"no_outcome": {
		label:      "No outcome",
		definition: "Tasks of which no call has task_passed. They count neither as passed nor as failed.",
	},
	"pass_rate": {
		label:      "Pass rate",
		definition: "Passed tasks divided by the tasks with an outcome.",
	},
	"cost_per_passed_task": {
		label:      "Cost per passed task",
		definition: "Every call of the tasks with an outcome, failures, retries and escalations included, plus their review time at its hourly rate, divided by the tasks that passed. It is unknown if one of those calls has no price.",
	},
	"cost_per_passed_task_at_most": {
		label:      "If no outcome is failure",
		definition: "The cost per passed task if every task without an outcome failed.",
	},
	"cost_per_call": {
		label:      "Cost a call",
		definition: "The tasks' request cost divided by their priced calls. A model that is cheaper here can still lose per passed task.",
	},
	"retry_rate": {
		label:      "Retry rate",
		definition: "The share of tasks with a call whose attempt is retry.",
	},
	"escalation_rate": {
		label:      "Escalation rate",
		definition: "The share of tasks with a call whose attempt is escalation.",
	},
	"review_cost": {
		label:      "Review cost",
		definition: "The minutes that people spent on the tasks, at the hourly rate that you give.",
	},
	"p95_ms": {
		label:      "p95 time (ms)",
		definition: "19 in 20 tasks took this long or less, with the latencies of a task's calls added up.",
	},
	"comparison": {
		label:      "Comparison",
		definition: "Each range is a 95% interval. A difference is within noise if its interval holds zero. A task is warm if its first attempt read from the prompt cache.",
	},
	"first_stage_cost": {
		label:      "First stage",
		definition: "What a task costs before any escalation, on average.",
	},
	"escalation_cost": {
		label:      "An escalation",
		definition: "What the escalation calls of an escalated task cost, on average.",
	},
	"break_even_escalation_rate": {
		label:      "Stops paying at",
		definition: "The escalation rate above which going straight to the larger model is cheaper: one less the first stage's cost divided by an escalation's.",
	},
	"cascade_saving": {
		label:      "Saved",
		definition: "What the tasks would cost if each cost as much as an escalation, less what they did cost.",
	},

	"timed_requests": {label: "Timed", definition: "Requests that finished and have a latency_ms of their own."},
	"ttft_p50_ms": {
		label:      "First token p50 (ms)",
		definition: "Half of the finished requests had their first token this soon or sooner (nearest rank).",
	},
	"ttft_p95_ms": {
		label:      "First token p95 (ms)",
		definition: "19 in 20 finished requests had their first token this soon or sooner (nearest rank).",
	},
	"tokens_per_second_p5": {
		label:      "Tokens a second p5",
		definition: "The slow end: one in 20 finished requests wrote this fast or slower.",
	},
	"tokens_per_second_p50": {
		label:      "Tokens a second p50",
		definition: "Output tokens divided by the time from the first token to the last, for the median request.",
	},
	"tokens_per_second_p95": {
		label:      "Tokens a second p95",
		definition: "The fast end: 19 in 20 finished requests wrote this fast or slower.",
	},
	"latency_p50_ms": {
		label:      "Total time p50 (ms)",
		definition: "Half of the finished requests took this long or less (nearest rank). Errors and cancelled streams are not timed.",
	},
	"latency_p95_ms": {
		label:      "Total time p95 (ms)",
		definition: "19 in 20 finished requests took this long or less (nearest rank). Errors and cancelled streams are not timed.",
	},

	"standard_cost": {
		label:      "At the standard rate",
		definition: "The same requests at the standard tier's rate of their day.",
	},
	"tier_saving": {
		label:      "Saved",
		definition: "The cost at the standard rate less the real cost. It is negative for a tier that costs more.",
	},
	"uncompared_requests": {
		label:      "Not compared",
		definition: "Requests whose model lacks a price for their tier or for the standard one.",
	},
	"batch_saving": {
		label:      "Batch saved",
		definition: "What batch requests would have cost at the standard rate, less what they did cost.",
	},
	"flex_saving": {
		label:      "Flex saved",
		definition: "What flex requests would have cost at the standard rate, less what they did cost.",
	},
	"priority_premium": {
		label:      "Priority premium",
		definition: "What requests served at a priority or fast tier cost above the standard rate.",
	},
	"served_lower_share": {
		label:      "Served lower",
		definition: "Of the requests that asked for a priority or fast tier and did not fail, the share that a slower tier served.",
	},
	"error_cost": {
		label:      "Spent on errors",
		definition: "The cost of the tokens logged for requests whose status is error.",
	},
	"cancelled_cost": {
		label:      "Spent on cancelled streams",
		definition: "The cost of the tokens that requests used before they were cancelled.",
	},

	"list_cost": {
		label:      "At list price",
		definition: "The same requests at the catalog's prices in the standard tier, with no cache and no discount.",
	},
	"saving_in_use": {label: "Saved already", definition: "The cost at list price less the request cost."},
	"measured_saving": {
		label:      "Measured saving",
		definition: "What the levers whose inputs come from your own requests take off the request cost. Each works on what the one before left.",
	},
	"assumed_saving": {
		label:      "Assumed saving",
		definition: "What the levers that rest on a figure of the scenario take off the request cost. Each works on what the one before left.",
	},
	"cost_with_levers": {label: "With the levers", definition: "The request cost that the last lever leaves."},
	"monthly_saving": {
		label:      "Saving a month",
		definition: "What the findings would save together in a month like the latest complete one. A cache that broke since it began counts as broken throughout. Each is worked out on what the others leave, so none counts twice. Levers save request cost, and limits add margin if nobody leaves.",
	},

	"gpus":      {label: "GPUs", definition: ""},
	"gpu_price": {label: "GPU price an hour", definition: ""},
	"best_gpus": {
		label:      "Cheapest number of GPUs",
		definition: "The number of GPUs at which they and the API together cost least. They serve the base load, and spikes go to the API. It is 0 if no number pays for itself and the fixed cost.",
	},
	"gpu_load": {
		label:      "Load in GPUs",
		definition: "How many GPUs an hour's tokens would keep busy, at the assumed speed and headroom.",
	},
	"utilisation": {
		label:      "Utilisation",
		definition: "The work that the GPUs do, divided by what they could do in every hour of the period. Idle hours count.",
	},
	"hourly_tokens":  {label: "Tokens", definition: ""},
	"monthly_tokens": {label: "Tokens a month", definition: ""},
	"period_hours":   {label: "Hours", definition: ""},
	"own_share": {
		label:      "Tokens served",
		definition: "The share of the tokens that your own GPUs serve. The rest goes to the API.",
	},
	"own_cost": {
		label:      "Own cost",
		definition: "The GPUs for every hour of the period, busy or not, and the fixed cost.",
	},
	"api_only_cost":      {label: "API alone", definition: ""},
	"remaining_api_cost": {label: "Left on the API", definition: ""},
	"hosting_total":      {label: "Total", definition: ""},
	"hosting_saving": {
		label:      "Saving",
		definition: "The API cost that the GPUs take over, less their own cost.",
	},
	"hosting_saving_a_month": {
		label:      "Saving a month",
		definition: "The API cost that the GPUs take over, less their own cost, for an average month of the period.",
	},
	"api_rate": {
		label:      "API, a million tokens",
		definition: "What this traffic really cost, without tool fees, for a million prompt and output tokens.",
	},
	"own_rate": {
		label:      "Own, a million tokens",
		definition: "The price of enough GPUs for the peak, for every hour, divided by the tokens. The fixed cost stays out.",
	},
	"own_rate_when_full": {
		label:      "Own, when full",
		definition: "What a million tokens of this traffic would cost on GPUs that are never idle.",
	},
	"break_even_volume": {
		label:      "Break-even volume",
		definition: "The tokens a month from which self-hosting everything pays: the fixed cost divided by the API rate less the own rate, at today's utilisation. There is none if the own rate is not lower.",
	},

	"cost_per_user": {
		label:      "Cost per user",
		definition: "An average user's month: the cost of their conversations, times retries, plus overhead.",
	},
	"cost_of_retries": {label: "Retries", definition: ""},
	"break_even_conversations": {
		label:      "Break-even conversations",
		definition: "The conversations a month at which a user costs what they pay, with retries and overhead.",
	},
}
