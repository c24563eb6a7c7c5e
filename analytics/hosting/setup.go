// Package hosting compares the cost of self-hosted GPUs with API cost, using the measured hourly load.
package hosting

import (
	"cmp"
	"net/url"

	"tokenmargin/analytics/params"
	"tokenmargin/internal/money"
)

// Setup holds the GPU assumptions and the traffic filter. Amounts are in the reporting currency.
type Setup struct {
	GPUPrice money.Amount `json:"gpu_price" kind:"rate"`
	// TokensPerHour is the output token throughput of one GPU at full load.
	TokensPerHour money.Amount `json:"tokens_per_hour" kind:"quantity"`
	// PromptSpeedup is the number of prompt tokens processed in the time of one output token. 0 means 1.
	PromptSpeedup money.Amount `json:"prompt_speedup,omitzero" kind:"quantity"`
	// CacheSpeedup is the same ratio for cache read tokens. 0 means PromptSpeedup.
	CacheSpeedup money.Amount `json:"cache_speedup,omitzero" kind:"quantity"`
	// Headroom is the share of GPU capacity reserved for bursts within an hour.
	Headroom money.Amount `json:"headroom,omitzero" kind:"quantity"`
	// FixedMonthlyCost is the monthly cost, including staff, that applies to any GPU count above 0.
	FixedMonthlyCost money.Amount `json:"fixed_monthly,omitzero"`
	// GPUCount is the number of GPUs to run. 0 selects the cheapest count, which may be 0.
	GPUCount int64 `json:"gpus,omitzero"`
	// Feature and Model filter the traffic.
	Feature string `json:"feature,omitempty"`
	Model   string `json:"model,omitempty"`
	// SkipInternal keeps internal traffic on the API.
	SkipInternal bool `json:"-"`
}

// DefaultSetup applies until the user provides a setup. It includes a fixed cost because self-hosting would otherwise
// almost always appear cheaper.
var DefaultSetup = Setup{
	GPUPrice:         money.NewFromInt(2),
	TokensPerHour:    money.NewFromInt(7_200_000),
	FixedMonthlyCost: money.NewFromInt(10_000),
}

// SetupFields describes the query parameters of a Setup.
var SetupFields = []params.Field{
	{
		Name:    "gpu_price",
		Label:   "GPU price an hour",
		Default: DefaultSetup.GPUPrice.String(),
		Help:    "What one GPU costs for an hour.",
	},
	{
		Name:    "tokens_per_hour",
		Label:   "Tokens an hour a GPU",
		Default: money.GroupThousands(DefaultSetup.TokensPerHour.String()),
		Help:    "The output tokens that one GPU makes in an hour at full load.",
	},
	{
		Name:    "prompt_speedup",
		Label:   "Prompt speed-up",
		Default: "1",
		Help:    "How many prompt tokens take a GPU as long as one output token.",
	},
	{
		Name:  "cache_speedup",
		Label: "Cache read speed-up",
		Help:  "The same for cache reads. The default is the prompt's.",
	},
	{
		Name:    "headroom",
		Label:   "Headroom for bursts",
		Default: "0%",
		Help:    "The share of each GPU kept free for bursts within the hour.",
	},
	{
		Name:    "fixed_monthly",
		Label:   "Fixed cost a month",
		Default: money.GroupThousands(DefaultSetup.FixedMonthlyCost.String()),
		Help:    "The monthly cost of having any GPUs, people included.",
	},
	{Name: "gpus", Label: "GPUs to run", Help: "How many GPUs to run. The default is the number that costs least."},
	{Name: "feature", Label: "Feature", Help: "Only this feature.", IsText: true},
	{Name: "model", Label: "Model", Help: "The model, by its name in the logs or the catalog.", IsText: true},
}

// ParseSetup parses the SetupFields parameters from query.
func ParseSetup(query url.Values) (setup Setup, err error) {
	err = params.DecodeQuery(query, SetupFields, &setup)
	return setup, err
}

// maxGPUCount and the bounds in Validate prevent money.Amount overflow.
const maxGPUCount = 1_000_000

// Validate implements configfile.Validator.
func (s Setup) Validate() error {
	var checks params.RangeValidator
	s = s.applyDefaults()
	checks.CheckRange("gpu_price", s.GPUPrice, "0.001", "1000000", "the price of one GPU for an hour")
	checks.CheckRange(
		"tokens_per_hour",
		s.TokensPerHour,
		"1000",
		"1000000000000",
		"the output tokens that one GPU makes in an hour",
	)
	checks.CheckRange(
		"prompt_speedup",
		s.PromptSpeedup,
		"1",
		"10000",
		"how many prompt tokens take as long as one output token",
	)
	if s.CacheSpeedup != s.PromptSpeedup {
		checks.CheckRange(
			"cache_speedup",
			s.CacheSpeedup,
			"1",
			"10000",
			"how many cached tokens take as long as one output token",
		)
	}
	checks.CheckRange("headroom", s.Headroom, "0", "0.9", "the share of a GPU kept free, as 0.2 or 20%")
	checks.CheckRange("fixed_monthly", s.FixedMonthlyCost, "0", "1000000000000", "the monthly cost besides the GPUs")
	if s.GPUCount < 0 || s.GPUCount > maxGPUCount {
		checks.AddErrorf(
			"gpus is %d; give a number up to 1,000,000, or leave it out for the number that costs least",
			s.GPUCount,
		)
	}
	return checks.ToError()
}

func (s Setup) applyDefaults() Setup {
	s.PromptSpeedup = cmp.Or(s.PromptSpeedup, money.One)
	s.CacheSpeedup = cmp.Or(s.CacheSpeedup, s.PromptSpeedup)
	return s
}

// computeWork returns one hour's load in output token equivalents. It requires a setup returned by applyDefaults.
func (s Setup) computeWork(load *hourlyLoad) money.Amount {
	return money.NewFromInt(load.outputTokens).
		Add(money.NewFromInt(load.promptTokens).Div(s.PromptSpeedup)).
		Add(money.NewFromInt(load.cachedTokens).Div(s.CacheSpeedup))
}

// getCapacity returns the maximum work of one GPU per hour, after Headroom.
func (s Setup) getCapacity() money.Amount { return s.TokensPerHour.Mul(money.One.Sub(s.Headroom)) }
