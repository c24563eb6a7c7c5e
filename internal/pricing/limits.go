package pricing

import "tokenmargin/internal/money"

// Actions of a Limit.
const (
	ActionBlock     = "block"
	ActionDownshift = "downshift"
)

// Limit caps a meter in each cycle. It is not prorated.
type Limit struct {
	Meter Meter        `json:"meter"`
	At    money.Amount `json:"at,omitzero"`
	// PerSeat is added to At for each seat.
	PerSeat money.Amount `json:"per_seat,omitzero"`
	Action  string       `json:"action,omitzero"` // Empty means ActionBlock.
	// To is the target model of ActionDownshift.
	To string `json:"to,omitzero"`
}

// GetThreshold returns At + PerSeat × seatCount.
func (l *Limit) GetThreshold(seatCount int64) money.Amount {
	return l.At.Add(l.PerSeat.MulInt(seatCount))
}

// Guards are limits enforced per request. A zero field means no limit.
type Guards struct {
	RequestsPerDay    int64        `json:"requests_per_day,omitzero"`
	TokensPerDay      int64        `json:"tokens_per_day,omitzero"`
	CostPerDay        money.Amount `json:"cost_per_day,omitzero"`
	RequestsPerMinute int64        `json:"requests_per_minute,omitzero"`
	TokensPerMinute   int64        `json:"tokens_per_minute,omitzero"`
	MaxOutputTokens   int64        `json:"max_output_tokens,omitzero"`
	MaxContextTokens  int64        `json:"max_context_tokens,omitzero"`
	// Requests for BlockedModels are rejected, or routed to FallbackModel if it is set.
	BlockedModels   []string `json:"blocked_models,omitempty"`
	FallbackModel   string   `json:"fallback_model,omitzero"`
	BlockedFeatures []string `json:"blocked_features,omitempty"`
}

// IsZero reports whether no guard is set.
func (g Guards) IsZero() bool {
	return !g.NeedsRequestData() && len(g.BlockedModels)+len(g.BlockedFeatures) == 0 && g.FallbackModel == ""
}

// NeedsRequestData reports whether any guard depends on the order or size of individual requests.
func (g Guards) NeedsRequestData() bool {
	hasCountQuota := g.RequestsPerDay|g.TokensPerDay|g.RequestsPerMinute|g.TokensPerMinute != 0
	hasSizeCap := g.MaxOutputTokens|g.MaxContextTokens != 0
	return hasCountQuota || hasSizeCap || !g.CostPerDay.IsZero()
}

// IsLimitReached reports whether quantity >= threshold. All limits and quotas use this comparison.
func IsLimitReached(quantity, threshold money.Amount) bool { return !quantity.Less(threshold) }

// Quota is a guard on total usage per day or per minute.
type Quota struct {
	Name        string
	Meter       Meter
	IsPerMinute bool
	// Threshold is in the plan's currency for MeterCost.
	Threshold money.Amount
}

// ListQuotas returns all quotas. A Threshold of 0 means that the quota is unset.
func (g *Guards) ListQuotas() [5]Quota {
	requestsPerMinute := money.NewFromInt(g.RequestsPerMinute)
	tokensPerMinute := money.NewFromInt(g.TokensPerMinute)
	return [...]Quota{
		{Name: "requests_per_day", Meter: MeterRequests, Threshold: money.NewFromInt(g.RequestsPerDay)},
		{Name: "tokens_per_day", Meter: MeterTokens, Threshold: money.NewFromInt(g.TokensPerDay)},
		{Name: "cost_per_day", Meter: MeterCost, Threshold: g.CostPerDay},
		{Name: "requests_per_minute", Meter: MeterRequests, Threshold: requestsPerMinute, IsPerMinute: true},
		{Name: "tokens_per_minute", Meter: MeterTokens, Threshold: tokensPerMinute, IsPerMinute: true},
	}
}

// GetUsage returns the value of the quota's meter from minuteUsage or dayUsage. Cost is converted to the plan's
// currency.
func (q *Quota) GetUsage(
	period *Period,
	dayUsage, minuteUsage interface{ MeasureUsage(Meter) money.Amount },
) money.Amount {
	switch {
	case q.IsPerMinute:
		return minuteUsage.MeasureUsage(q.Meter)
	case q.Meter == MeterCost:
		return period.Plan.ConvertToPlanCurrency(dayUsage.MeasureUsage(MeterCost), period)
	}
	return dayUsage.MeasureUsage(q.Meter)
}
