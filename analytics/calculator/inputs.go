// Package calculator estimates cost and margin from conversation parameters, without usage logs.
package calculator

import (
	"net/url"
	"slices"

	"tokenmargin/analytics/params"
	"tokenmargin/internal/money"
)

// Cache modes: the part of the prompt that is cached.
const (
	CacheModeNone    = "none"
	CacheModeSystem  = "system"
	CacheModeHistory = "history"
)

// CacheModes lists the valid values of Inputs.CacheMode.
var CacheModes = []string{CacheModeNone, CacheModeSystem, CacheModeHistory}

// Inputs holds the calculator's parameters. Amounts are in the reporting currency, and rates are per million tokens.
type Inputs struct {
	SystemTokens  int64 `json:"system_tokens"`
	MessageTokens int64 `json:"message_tokens"`
	AnswerTokens  int64 `json:"answer_tokens"`
	TurnCount     int64 `json:"turns"`

	ConversationCount      money.Amount  `json:"conversations"`
	HeavyConversationCount *money.Amount `json:"heavy_conversations"`
	UserCount              int64         `json:"users"`
	Price                  money.Amount  `json:"price"`

	RetryMultiplier *money.Amount `json:"retries"`
	RetryRate       *money.Amount `json:"retry_rate"`
	OverheadRate    money.Amount  `json:"overhead"`

	CacheMode      string       `json:"cache"`
	CacheHitRate   money.Amount `json:"cache_hits"`
	MinCacheTokens *int64       `json:"cache_minimum"`

	Model          string        `json:"model"`
	Provider       string        `json:"provider"`
	InputRate      *money.Amount `json:"input_rate"`
	OutputRate     *money.Amount `json:"output_rate"`
	CacheReadRate  *money.Amount `json:"cache_read_rate"`
	CacheWriteRate *money.Amount `json:"cache_write_rate"`
}

// FieldGroup is a titled group of input fields.
type FieldGroup struct {
	Title  string
	Fields []params.Field
}

// FieldGroups defines the parameters of Inputs.
var FieldGroups = []FieldGroup{
	{Title: "A conversation", Fields: []params.Field{
		{
			Name:    "system_tokens",
			Label:   "System prompt, tokens",
			Default: "500",
			Help:    "The tokens of the system prompt and tool definitions, sent with every turn.",
		},
		{
			Name:    "message_tokens",
			Label:   "Each message, tokens",
			Default: "100",
			Help:    "The tokens of each message from the user.",
		},
		{Name: "answer_tokens", Label: "Each answer, tokens", Default: "300", Help: "The tokens of each answer."},
		{Name: "turns", Label: "Turns", Default: "10", Help: "The requests in a conversation."},
	}},
	{Title: "Users, a month", Fields: []params.Field{
		{
			Name:    "conversations",
			Label:   "Conversations, average",
			Default: "30",
			Help:    "An average user's conversations a month.",
		},
		{
			Name:  "heavy_conversations",
			Label: "Conversations, heavy",
			Help:  "A heavy user's conversations a month. The default is ten times the average.",
		},
		{Name: "users", Label: "Users", Default: "1,000", Help: "How many users there are."},
		{Name: "price", Label: "Price a user", Default: "20", Help: "What a user pays a month."},
	}},
	{Title: "Model, or rates a million tokens", Fields: []params.Field{
		{Name: "model", Label: "Model", Help: "The model, by its name in the logs or the catalog.", IsText: true},
		{Name: "provider", Label: "Provider", Help: "Who serves the model, if not its maker.", IsText: true},
		{
			Name:  "input_rate",
			Label: "Input rate",
			Help:  "Your own rate for a million input tokens, in place of a model.",
		},
		{Name: "output_rate", Label: "Output rate", Help: "Your own rate for a million output tokens."},
		{Name: "cache_read_rate", Label: "Cache read rate", Help: "Your own rate for a million cache reads."},
		{Name: "cache_write_rate", Label: "Cache write rate", Help: "Your own rate for a million cache writes."},
	}},
	{Title: "Cache, retries and overhead", Fields: []params.Field{
		{
			Name:    "cache",
			Label:   "What is cached",
			Default: CacheModeNone,
			Help:    "What is cached: none, system or history.",
			IsText:  true,
		},
		{
			Name:    "cache_hits",
			Label:   "Found in the cache",
			Default: "90%",
			Help:    "The share of requests that find their prefix in the cache. The others write it.",
		},
		{
			Name:  "cache_minimum",
			Label: "Shortest cached prefix",
			Help:  "The fewest tokens that are cached. The default is the model's minimum, or 1,024 if that is not known.",
		},
		{
			Name:    "overhead",
			Label:   "Overhead",
			Default: "20%",
			Help:    "Other variable costs, as a share of request cost.",
		},
		{Name: "retries", Label: "Retries, as a multiple", Help: "What retries multiply requests by, such as 1.3."},
		{
			Name:  "retry_rate",
			Label: "Or the retry rate",
			Help:  "The share of requests that must be sent again, in place of retries.",
		},
	}},
}

// ListFields returns the fields of all FieldGroups.
func ListFields() (fields []params.Field) {
	for _, fieldGroup := range FieldGroups {
		fields = append(fields, fieldGroup.Fields...)
	}
	return fields
}

// ParseInputs decodes and validates Inputs from query.
func ParseInputs(query url.Values) (inputs Inputs, err error) {
	err = params.DecodeQuery(query, ListFields(), &inputs)
	return inputs, err
}

// maxPromptTokens exceeds the context window of every model.
const maxPromptTokens = 10_000_000

// Validate implements configfile.Validator.
func (i Inputs) Validate() error {
	var validator params.RangeValidator
	checkInteger := func(name string, value int64, minValue, maxValue, expectedDescription string) {
		validator.CheckRange(name, money.NewFromInt(value), minValue, maxValue, expectedDescription)
	}
	checkOptional := func(name string, amount *money.Amount, minValue, maxValue, expectedDescription string) {
		if amount != nil {
			validator.CheckRange(name, *amount, minValue, maxValue, expectedDescription)
		}
	}
	checkInteger("system_tokens", i.SystemTokens, "0", "10000000", "a number of tokens")
	checkInteger("message_tokens", i.MessageTokens, "0", "10000000", "a number of tokens")
	checkInteger("answer_tokens", i.AnswerTokens, "0", "10000000", "a number of tokens")
	checkInteger("turns", i.TurnCount, "1", "1000", "the requests in a conversation")
	if len(validator.List) == 0 && i.countPromptTokens(i.TurnCount) > maxPromptTokens {
		validator.AddErrorf(
			"the last turn's prompt would be %d tokens, past any model's context; give fewer turns or shorter messages",
			i.countPromptTokens(i.TurnCount),
		)
	}
	validator.CheckRange("conversations", i.ConversationCount, "0", "1000000", "a user's conversations a month")
	checkOptional(
		"heavy_conversations",
		i.HeavyConversationCount,
		"0",
		"10000000",
		"a heavy user's conversations a month",
	)
	checkInteger("users", i.UserCount, "0", "10000000000", "a number of users")
	validator.CheckRange("price", i.Price, "0", "1000000000", "what a user pays a month")
	checkOptional("retries", i.RetryMultiplier, "1", "10", "a multiple such as 1.3")
	checkOptional("retry_rate", i.RetryRate, "0", "0.9", "a share such as 0.1 or 10%")
	validator.CheckRange("overhead", i.OverheadRate, "0", "2", "a share such as 0.2 or 20%")
	validator.CheckRange("cache_hits", i.CacheHitRate, "0", "1", "a share such as 0.9 or 90%")
	if i.MinCacheTokens != nil {
		checkInteger("cache_minimum", *i.MinCacheTokens, "0", "10000000", "a number of tokens")
	}
	for i, rate := range i.getCustomRates() {
		checkOptional([]string{
			"input_rate",
			"output_rate",
			"cache_read_rate",
			"cache_write_rate",
		}[i], rate, "0", "100000", "the price of a million tokens")
	}
	if i.RetryMultiplier != nil && i.RetryRate != nil {
		validator.AddErrorf("retries and retry_rate say the same thing; give one of them")
	}
	if !slices.Contains(CacheModes, i.CacheMode) {
		validator.AddErrorf("cache is %q; give none, system or history", i.CacheMode)
	}
	switch hasCustomRates := i.getCustomRates() != [4]*money.Amount{}; {
	case hasCustomRates && i.Model != "":
		validator.AddErrorf("both a model and rates of your own are given; leave one out")
	case hasCustomRates && (i.InputRate == nil || i.OutputRate == nil):
		validator.AddErrorf("rates of your own need both input_rate and output_rate")
	case i.Provider != "" && i.Model == "":
		validator.AddErrorf("provider is %q, but there is no model; give one, or leave provider out", i.Provider)
	}
	return validator.ToError()
}

func (i Inputs) getCustomRates() [4]*money.Amount {
	return [4]*money.Amount{i.InputRate, i.OutputRate, i.CacheReadRate, i.CacheWriteRate}
}
