package allowance

import (
	"fmt"
	"strings"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

const withinPlanMessage = "You are within your plan."

// Labels for the time window of a limit or quota.
const (
	cycleWindowLabel  = "for this billing period"
	dayWindowLabel    = "for today"
	minuteWindowLabel = "for this minute"
)

// formatLimitQuantity formats the limit with its unit. For a cost meter it returns "usage", so that costs are not
// disclosed to end users.
func formatLimitQuantity(status *LimitStatus) string {
	if status.Meter == pricing.MeterCost {
		return "usage"
	}
	unitName := strings.ReplaceAll(string(status.Meter), "_", " ")
	if status.MaxAmount == money.One {
		unitName = strings.TrimSuffix(unitName, "s")
	}
	return report.FormatQuantity(status.MaxAmount) + " " + unitName
}

func formatResetTime(status *LimitStatus, windowLabel string) string {
	switch windowLabel {
	case dayWindowLabel:
		return "tomorrow"
	case minuteWindowLabel:
		return "in a minute"
	}
	return "on " + status.ResetsAt.Format("2 January")
}

func formatWarningMessage(status *LimitStatus, windowLabel string) string {
	// Truncate, so that 100% is not shown before the limit is reached.
	percent := status.UsedAmount.MulDiv(money.NewFromInt(100), status.MaxAmount).ToInt64()
	return fmt.Sprintf(
		"You have used %d%% of your %s %s. The count starts again %s.",
		percent,
		formatLimitQuantity(status),
		windowLabel,
		formatResetTime(status, windowLabel),
	)
}

func formatBlockedMessage(status *LimitStatus, windowLabel string) string {
	return fmt.Sprintf(
		"You have used all of your %s %s. The count starts again %s.",
		formatLimitQuantity(status),
		windowLabel,
		formatResetTime(status, windowLabel),
	)
}

func formatDownshiftMessage(status *LimitStatus) string {
	return fmt.Sprintf(
		"You have used all of your %s %s, so a smaller model is answering until %s.",
		formatLimitQuantity(status),
		cycleWindowLabel,
		status.ResetsAt.Format("2 January"),
	)
}

// formatAccessMessage describes a decision of pricing.Guards.CheckAccess.
func formatAccessMessage(decision pricing.Decision) string {
	switch {
	case decision.Reason == pricing.ReasonBlockedFeatures:
		return "Your plan does not include this feature."
	case decision.Action == pricing.ActionDownshift:
		return "Your plan does not include this model, so another one is answering."
	}
	return "Your plan does not include this model."
}
