package drivers

import (
	"tokenmargin/analytics/cost"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// CostShares breaks tokens and cost down by component. Reasoning is included in output.
type CostShares struct {
	RequestCount        int64          `json:"requests"`
	Cost                money.Optional `json:"cost"`
	InputCost           money.Optional `json:"input_cost"`
	OutputCost          money.Optional `json:"output_cost"`
	ReasoningCost       money.Optional `json:"reasoning_cost"`
	FeeCost             money.Optional `json:"fee_cost" label:"Tool and request fees"`
	UndividedCost       money.Amount   `json:"undivided_cost"`
	InputTokenShare     report.Share   `json:"input_token_share"`
	OutputTokenShare    report.Share   `json:"output_token_share"`
	ReasoningTokenShare report.Share   `json:"reasoning_token_share"`
	// The cost shares exclude UndividedCost.
	InputCostShare     report.Share `json:"input_cost_share"`
	OutputCostShare    report.Share `json:"output_cost_share"`
	ReasoningCostShare report.Share `json:"reasoning_cost_share"`
}

func computeCostShares(breakdown *cost.Breakdown, isPriced, hasReasoningTokens bool) CostShares {
	tokenCount := breakdown.Counts.GetTotalTokens()
	attributedCost := breakdown.InputCost.Add(breakdown.OutputCost).Add(breakdown.Fees)
	isKnown := isPriced && (attributedCost.IsPositive() || breakdown.UndividedCost.IsZero())
	shares := CostShares{
		RequestCount:        breakdown.Counts[usage.Requests],
		Cost:                money.NewOptionalIf(isPriced, attributedCost.Add(breakdown.UndividedCost)),
		FeeCost:             money.NewOptionalIf(isPriced, breakdown.Fees),
		UndividedCost:       breakdown.UndividedCost,
		InputCost:           money.NewOptionalIf(isKnown, breakdown.InputCost),
		InputCostShare:      report.ComputeShare(breakdown.InputCost, attributedCost),
		OutputCost:          money.NewOptionalIf(isKnown, breakdown.OutputCost),
		OutputCostShare:     report.ComputeShare(breakdown.OutputCost, attributedCost),
		InputTokenShare:     report.ComputeCountShare(breakdown.Counts.GetPromptTokens(), tokenCount),
		OutputTokenShare:    report.ComputeCountShare(breakdown.Counts[usage.OutputTokens], tokenCount),
		ReasoningTokenShare: report.UndefinedShare, ReasoningCostShare: report.UndefinedShare,
	}
	if hasReasoningTokens {
		shares.ReasoningCost, shares.ReasoningCostShare = money.NewOptionalIf(
			isKnown,
			breakdown.ReasoningCost,
		), report.ComputeShare(breakdown.ReasoningCost, attributedCost)
		shares.ReasoningTokenShare = report.ComputeCountShare(breakdown.Counts[usage.ReasoningTokens], tokenCount)
	}
	return shares
}
