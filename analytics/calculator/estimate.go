package calculator

import (
	"fmt"
	"math"
	"strings"
	"time"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usererror"
)

// Summary holds the estimate per request, conversation and user, and for all users. Retries and overhead apply from
// the user level.
type Summary struct {
	Model          string       `json:"model"`
	InputRate      money.Amount `json:"input_rate" kind:"rate"`
	OutputRate     money.Amount `json:"output_rate" kind:"rate"`
	CacheReadRate  money.Amount `json:"cache_read_rate" kind:"rate"`
	CacheWriteRate money.Amount `json:"cache_write_rate" kind:"rate"`

	PromptTokens        int64        `json:"prompt_tokens"`
	OutputTokens        int64        `json:"output_tokens"`
	ResentTokens        int64        `json:"resent_tokens"`
	ResentShare         report.Share `json:"resent_share"`
	CostPerRequest      money.Amount `json:"cost_per_request"`
	CostPerConversation money.Amount `json:"cost_per_conversation"`
	// CacheSavings is per conversation. It is negative if the write premium exceeds the read savings.
	CacheSavings money.Amount `json:"net_savings"`

	CostPerUser            money.Amount  `json:"cost_per_user"`
	BreakEvenConversations report.Number `json:"break_even_conversations"`

	// Monthly totals for all users.
	Revenue    money.Amount `json:"revenue"`
	COGS       money.Amount `json:"cogs"`
	Margin     money.Amount `json:"margin"`
	MarginRate report.Share `json:"margin_rate"`
}

// UserEstimate is the monthly estimate for one user. Cost, RetryCost and Overhead sum to COGS.
type UserEstimate struct {
	UserType          string       `json:"user"`
	ConversationCount money.Amount `json:"conversations" kind:"quantity"`
	Revenue           money.Amount `json:"revenue"`
	Cost              money.Amount `json:"cost"`
	RetryCost         money.Amount `json:"cost_of_retries"`
	Overhead          money.Amount `json:"overhead"`
	COGS              money.Amount `json:"cogs"`
	Margin            money.Amount `json:"margin"`
	MarginRate        report.Share `json:"margin_rate"`
}

// UsersReport has one row for the average user, then one for the heavy user.
type UsersReport = report.Report[Summary, UserEstimate]

// TurnsReport has one row per conversation turn.
type TurnsReport = report.Report[Summary, Turn]

// Estimate is the calculator's result, by user and by turn.
type Estimate struct {
	UsersReport *UsersReport
	TurnsReport *TurnsReport
	// MinCacheTokens is Inputs.MinCacheTokens if set, otherwise the model's minimum.
	MinCacheTokens int64
}

// CalculateEstimate prices validated inputs at the rates in effect at time now.
func CalculateEstimate(priceCatalog *catalog.Catalog, now time.Time, inputs Inputs) (*Estimate, error) {
	conversation, err := inputs.priceConversation(priceCatalog, now)
	if err != nil {
		return nil, err
	}
	summary := conversation.buildSummary()
	heavyConversationCount := inputs.ConversationCount.MulInt(10)
	if inputs.HeavyConversationCount != nil {
		heavyConversationCount = *inputs.HeavyConversationCount
	}
	// Retries and overhead multiply the cost by at most 30, so this bound prevents money.Amount overflow.
	if summary.CostPerConversation.ToFloat64()*max(
		1,
		heavyConversationCount.ToFloat64(),
		inputs.ConversationCount.ToFloat64()*float64(max(1, inputs.UserCount)),
	) > 1e17 {
		return nil, usererror.Newf(
			"the monthly cost is too large to work out; check the rates, which are for a million tokens, and the number of users",
		)
	}
	averageUser := inputs.estimateUserMargin("average", inputs.ConversationCount, summary.CostPerConversation)
	summary.CostPerUser = averageUser.COGS
	summary.MarginRate = averageUser.MarginRate
	summary.Revenue = averageUser.Revenue.MulInt(inputs.UserCount)
	summary.COGS = averageUser.COGS.MulInt(inputs.UserCount)
	summary.Margin = averageUser.Margin.MulInt(inputs.UserCount)
	summary.BreakEvenConversations = report.Number(math.NaN())
	cogsPerConversation := inputs.estimateUserMargin("", money.One, summary.CostPerConversation).COGS
	if cogsPerConversation.IsPositive() {
		summary.BreakEvenConversations = report.Number(inputs.Price.ToFloat64() / cogsPerConversation.ToFloat64())
	}
	notices := inputs.buildNotices(&conversation)
	return &Estimate{
		UsersReport: &UsersReport{
			Summary: summary,
			Rows: []UserEstimate{
				averageUser,
				inputs.estimateUserMargin("heavy", heavyConversationCount, summary.CostPerConversation),
			},
			Notices: notices,
		},
		TurnsReport:    &TurnsReport{Summary: summary, Rows: conversation.turns, Notices: notices},
		MinCacheTokens: conversation.minCacheTokens,
	}, nil
}

func (c *pricedConversation) buildSummary() Summary {
	rate := c.firstRate
	summary := Summary{
		Model:          rate.Model,
		InputRate:      rate.GetComponentRate(catalog.ComponentInput),
		OutputRate:     rate.GetComponentRate(catalog.ComponentOutput),
		CacheReadRate:  rate.GetComponentRate(catalog.ComponentCacheRead),
		CacheWriteRate: rate.GetComponentRate(catalog.ComponentCacheWrite),
	}
	for _, turn := range c.turns {
		summary.PromptTokens += turn.PromptTokens
		summary.ResentTokens += turn.ResentTokens
		summary.OutputTokens += turn.OutputTokens
		summary.CostPerConversation = turn.CumulativeCost
		summary.CacheSavings = summary.CacheSavings.Add(turn.UncachedCost.Sub(turn.Cost))
	}
	summary.ResentShare = report.ComputeCountShare(summary.ResentTokens, summary.PromptTokens)
	summary.CostPerRequest = summary.CostPerConversation.MulRatio(1, int64(len(c.turns)))
	return summary
}

func (i Inputs) estimateUserMargin(userType string, conversationCount, costPerConversation money.Amount) UserEstimate {
	estimate := UserEstimate{
		UserType:          userType,
		ConversationCount: conversationCount,
		Revenue:           i.Price,
		Cost:              costPerConversation.Mul(conversationCount),
	}
	costWithRetries := estimate.Cost
	if i.RetryMultiplier != nil {
		costWithRetries = estimate.Cost.Mul(*i.RetryMultiplier)
	} else if i.RetryRate != nil { // Retries can also fail, so the multiplier is 1 / (1 - RetryRate).
		costWithRetries = estimate.Cost.Div(money.One.Sub(*i.RetryRate))
	}
	estimate.RetryCost = costWithRetries.Sub(estimate.Cost)
	estimate.Overhead = costWithRetries.Mul(i.OverheadRate)
	estimate.COGS = costWithRetries.Add(estimate.Overhead)
	estimate.Margin = estimate.Revenue.Sub(estimate.COGS)
	estimate.MarginRate = report.ComputeShare(estimate.Margin, estimate.Revenue)
	return estimate
}

func (i Inputs) buildNotices(conversation *pricedConversation) (notices []report.Notice) {
	addNotice := func(code, format string, args ...any) {
		notices = append(notices, report.Notice{Code: code, Text: fmt.Sprintf(format, args...)})
	}
	if i.Model != "" {
		addNotice(
			"rate_source",
			"The rates are those of %s: %s.",
			conversation.firstRate.Model,
			conversation.firstRate.Source,
		)
	} else if i.InputRate == nil {
		addNotice("example_rates", "The rates are an example. Give a model, or rates of your own.")
	}
	if conversation.lastRate != conversation.firstRate {
		addNotice(
			"long_prompts",
			"Turns with more than %s tokens of prompt pay the model's rates for long prompts.",
			report.FormatCount(conversation.lastRate.AbovePromptTokens),
		)
	}
	if len(conversation.assumptions) > 0 {
		addNotice("assumed_rates", "Assumed: %s.", strings.Join(conversation.assumptions, "; "))
	}
	cacheableTokens, _ := i.countCachedTokens(i.TurnCount, conversation.minCacheTokens)
	if cacheableTokens == 0 &&
		i.CacheMode != CacheModeNone {
		addNotice(
			"below_minimum",
			"Nothing is cached: the prefix is shorter than %s tokens.",
			report.FormatCount(conversation.minCacheTokens),
		)
	}
	return notices
}
