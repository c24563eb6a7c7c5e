package analytics

import (
	"cmp"
	"fmt"
	"strings"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// DescribePlan returns short phrases that describe the plan's fees, charges and limits.
func DescribePlan(plan *pricing.Plan) (phrases []string) {
	if !plan.IsDefined() {
		return []string{"Terms unknown"}
	}
	formatter := planFormatter{currency: plan.Currency}
	addFeePhrase := func(amount money.Amount, format string) {
		if !amount.IsZero() {
			// Round, because a quarterly price divided by 3 can be a repeating decimal.
			phrases = append(phrases, fmt.Sprintf(format, formatter.formatPrice(amount.Round(4))))
		}
	}
	if plan.IsFree() {
		phrases = append(phrases, "Free")
	}
	addFeePhrase(plan.MonthlyFee, "%s a month")
	addFeePhrase(plan.SeatFee, "%s a seat a month")
	addFeePhrase(plan.AnnualFee, "%s a year")
	addFeePhrase(plan.AnnualSeatFee, "%s a seat a year")
	for i := range plan.Usage {
		phrases = append(phrases, formatter.describeCharge(&plan.Usage[i]))
	}
	addFeePhrase(plan.Minimum, "usage of at least %s a month")
	if plan.TrialDays > 0 {
		phrases = append(phrases, fmt.Sprintf("%d-day trial", plan.TrialDays))
	}
	if limit := plan.Limit; limit != nil {
		action := "blocked"
		if limit.Action == pricing.ActionDownshift {
			action = "downshifted to " + limit.To
		}
		phrases = append(
			phrases,
			action+" above "+formatter.formatPerSeatQuantity(limit.At, limit.PerSeat, limit.Meter),
		)
	}
	return append(phrases, formatter.describeGuards(&plan.Guards)...)
}

// planFormatter formats plan prices and quantities in the plan's currency.
type planFormatter struct{ currency money.Currency }

func (f planFormatter) formatPrice(amount money.Amount) string {
	return strings.TrimSuffix(f.currency.FormatExact(amount), ".00")
}

// formatQuantity formats an amount with the unit of meter.
func (f planFormatter) formatQuantity(amount money.Amount, meter pricing.Meter) string {
	if meter == pricing.MeterCost {
		return f.formatPrice(amount) + " of request cost"
	}
	numberText := report.FormatQuantity(amount)
	unitName := strings.ReplaceAll(string(meter), "_", " ")
	if millions := amount.MulRatio(1, 1_000_000); !millions.Less(money.One) && millions.Round(2) == millions {
		numberText = report.FormatQuantity(millions) + "M"
	}
	if amount == money.One {
		unitName = strings.TrimSuffix(unitName, "s")
	}
	return numberText + " " + unitName
}

func (f planFormatter) formatPerSeatQuantity(flatAmount, perSeatAmount money.Amount, meter pricing.Meter) string {
	switch {
	case perSeatAmount.IsZero():
		return f.formatQuantity(flatAmount, meter)
	case flatAmount.IsZero():
		return f.formatQuantity(perSeatAmount, meter) + " a seat"
	}
	return f.formatQuantity(flatAmount, meter) + " and " + f.formatQuantity(perSeatAmount, meter) + " a seat"
}

func (f planFormatter) describeCharge(charge *pricing.Charge) string {
	unit := strings.TrimPrefix(f.formatQuantity(money.NewFromInt(charge.GetUnitSize()), charge.Meter), "1 ")
	if charge.Packs {
		unit = "pack of " + unit
	}
	text := f.formatPrice(charge.Price) + " per " + unit
	if tierCount := len(charge.Tiers); tierCount > 0 {
		text = fmt.Sprintf(
			"%s to %s per %s in %d %s tiers",
			f.formatPrice(charge.Tiers[0].Price),
			f.formatPrice(charge.Tiers[tierCount-1].Price),
			unit,
			tierCount,
			cmp.Or(charge.TierMode, pricing.GraduatedTiers),
		)
	}
	if !charge.Included.IsZero() || !charge.IncludedPerSeat.IsZero() {
		includedText := f.formatPerSeatQuantity(charge.Included, charge.IncludedPerSeat, charge.Meter) + " included"
		if charge.HasPrice() {
			text = includedText + ", then " + text
		} else {
			text = includedText
		}
	}
	if len(charge.Models) > 0 {
		text += " on " + strings.Join(charge.Models, ", ")
	}
	return text
}

func (f planFormatter) describeGuards(guards *pricing.Guards) (phrases []string) {
	addLimitPhrase := func(amount money.Amount, meter pricing.Meter, interval string) {
		if !amount.IsZero() {
			phrases = append(phrases, "up to "+f.formatQuantity(amount, meter)+" a "+interval)
		}
	}
	addLimitPhrase(money.NewFromInt(guards.RequestsPerDay), pricing.MeterRequests, "day")
	addLimitPhrase(money.NewFromInt(guards.TokensPerDay), pricing.MeterTokens, "day")
	addLimitPhrase(guards.CostPerDay, pricing.MeterCost, "day")
	addLimitPhrase(money.NewFromInt(guards.RequestsPerMinute), pricing.MeterRequests, "minute")
	addLimitPhrase(money.NewFromInt(guards.TokensPerMinute), pricing.MeterTokens, "minute")
	addLimitPhrase(money.NewFromInt(guards.MaxOutputTokens), pricing.MeterOutputTokens, "request")
	addLimitPhrase(money.NewFromInt(guards.MaxContextTokens), pricing.MeterInputTokens, "request")
	if len(guards.BlockedModels) > 0 {
		phrases = append(
			phrases,
			cmp.Or(guards.FallbackModel, "nothing")+" in place of "+strings.Join(guards.BlockedModels, ", "),
		)
	}
	if len(guards.BlockedFeatures) > 0 {
		phrases = append(phrases, "without "+strings.Join(guards.BlockedFeatures, ", "))
	}
	return phrases
}
