package pricing

import (
	"fmt"
	"slices"
	"strings"

	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// These limits are far above real usage. Together with MaxCharge, they prevent money.Amount overflow.
const (
	maxPlans      = 2000
	maxListLength = 200
)

var (
	maxPrice           = money.NewFromInt(1_000_000_000)
	maxUnitCost        = money.NewFromInt(1_000_000)
	maxSeatFee         = money.NewFromInt(100_000_000) // Fees in the millions are normal in IDR and VND.
	maxQuantity        = money.NewFromInt(1_000_000_000_000_000)
	maxQuantityPerSeat = money.NewFromInt(100_000_000_000) // 10 million seats for 31 days do not overflow.
)

// Validate returns all validation errors as one usererror.List, or nil.
func (f PlansFile) Validate() error {
	var validationErrors usererror.List
	if amount := f.OverheadPercent; amount != nil && (amount.IsNegative() || money.NewFromInt(1000).Less(*amount)) {
		validationErrors.AddErrorf("overhead_percent is %s; give a percentage from 0 to 1000, such as 20", amount)
	}
	planValidator{validationErrors: &validationErrors, location: "the file"}.validateCurrency(f.Currency)
	if len(f.Plans) > maxPlans {
		return usererror.Newf("there are %d plans and versions; the limit is %d", len(f.Plans), maxPlans)
	}
	var defaultPlanNames []string
	for i, plan := range f.Plans {
		validator := planValidator{validationErrors: &validationErrors, location: fmt.Sprintf("plan %q", plan.Name)}
		if strings.TrimSpace(plan.Name) == "" {
			validator.location = fmt.Sprintf("plan %d", i+1)
			validator.addErrorf("it has no name; add `name:`")
		} else if slices.Contains([]string{
			NoPlan,
			UnattributedPlan,
			InternalPlan,
			UnreconciledPlan,
		}, NormalizeName(plan.Name)) {
			validator.addErrorf("reports use that name for usage outside any plan; choose another")
		}
		if plan.EffectiveFrom != 0 {
			validator.location += " from " + plan.EffectiveFrom.String()
		}
		if slices.ContainsFunc(f.Plans[:i], func(earlierPlan Plan) bool {
			return IsSameName(plan.Name, earlierPlan.Name) && plan.EffectiveFrom == earlierPlan.EffectiveFrom
		}) {
			validator.addErrorf("it is defined twice; remove one, or give the later one its own effective_from")
		}
		if plan.Default && !slices.Contains(defaultPlanNames, NormalizeName(plan.Name)) {
			defaultPlanNames = append(defaultPlanNames, NormalizeName(plan.Name))
		}
		validator.validatePlan(&plan)
	}
	if len(defaultPlanNames) > 1 {
		validationErrors.AddErrorf(
			"plans %s are all marked default; keep `default: true` on one",
			strings.Join(defaultPlanNames, " and "),
		)
	}
	return validationErrors.ToError()
}

type planValidator struct {
	validationErrors *usererror.List
	location         string
}

func (v planValidator) addErrorf(format string, args ...any) {
	v.validationErrors.AddErrorf("%s: %s", v.location, fmt.Sprintf(format, args...))
}

func (v planValidator) appendLocation(format string, args ...any) planValidator {
	return planValidator{
		validationErrors: v.validationErrors,
		location:         v.location + ", " + fmt.Sprintf(format, args...),
	}
}

func (v planValidator) validateAmount(name string, value, maxValue money.Amount) {
	if value.IsNegative() || maxValue.Less(value) {
		v.addErrorf("%s is %s; give a number from 0 to %s", name, value, maxValue)
	}
}

func (v planValidator) validateCount(name string, value int64) {
	v.validateAmount(name, money.NewFromInt(value), maxQuantity)
}

func (v planValidator) validateUnitPrice(name string, price money.Amount, per int64) {
	v.validateAmount(name, price, money.Min(maxPrice, maxUnitCost.MulInt(min(max(per, 1), 1000))))
}

func (v planValidator) validateEnum(name, value string, allowedValues ...string) {
	if value != "" && !slices.Contains(allowedValues, value) {
		v.addErrorf("%s is %q; use %s", name, value, strings.Join(allowedValues, " or "))
	}
}

func (v planValidator) validateMeter(plan *Plan, meter Meter, models []string) {
	switch {
	case !slices.Contains(Meters, meter):
		v.addErrorf(
			"meter is %q; use one of %s",
			meter,
			strings.Trim(strings.ReplaceAll(fmt.Sprint(Meters), " ", ", "), "[]"),
		)
	case meter == MeterCredits && len(plan.Credits) == 0:
		v.addErrorf("nothing says what uses up a credit; add a `credits:` list of weights to the plan")
	case len(models) > 0 && (meter == MeterCredits || meter == MeterConversations || meter == MeterTasks):
		v.addErrorf("%s are not counted by model; remove `models`", meter)
	}
}

func (v planValidator) validateCurrency(code money.Currency) {
	if _, err := money.ParseCurrency(string(code.NormalizeCode())); err != nil {
		v.addErrorf("currency is %q; give a code such as USD or EUR", code)
	}
}

func (v planValidator) validatePlan(plan *Plan) {
	v.validateCurrency(plan.Currency)
	v.validateEnum("cycle", plan.Cycle, CalendarCycle, anniversaryCycle)
	v.validateAmount("monthly_fee", plan.MonthlyFee, maxPrice)
	v.validateAmount("seat_fee", plan.SeatFee, maxSeatFee)
	v.validateAmount("annual_fee", plan.AnnualFee, maxPrice)
	v.validateAmount("annual_seat_fee", plan.AnnualSeatFee, maxSeatFee)
	v.validateAmount("minimum", plan.Minimum, maxPrice)
	v.validateAmount("trial_days", money.NewFromInt(int64(plan.TrialDays)), money.NewFromInt(730))
	if len(plan.Usage) > maxListLength || len(plan.Credits) > maxListLength {
		v.addErrorf("it has more than %d charges or credit weights", maxListLength)
		return
	}
	for i := range plan.Usage {
		v.appendLocation("usage %d", i+1).validateCharge(plan, &plan.Usage[i])
	}
	for i, creditWeight := range plan.Credits {
		validator := v.appendLocation("credits %d", i+1)
		if creditWeight.Meter == MeterCredits {
			validator.addErrorf("credits cannot be weighted by themselves; choose another meter")
		}
		validator.validateMeter(plan, creditWeight.Meter, creditWeight.Models)
		validator.validateUnitPrice("credits", creditWeight.Credits, creditWeight.Per)
		validator.validateCount("per", creditWeight.Per)
	}
	if plan.Limit != nil {
		v.appendLocation("limit").validateLimit(plan, plan.Limit)
	}
	v.appendLocation("guards").validateGuards(&plan.Guards)
}

func (v planValidator) validateCharge(plan *Plan, charge *Charge) {
	v.validateMeter(plan, charge.Meter, charge.Models)
	v.validateAmount("included", charge.Included, maxQuantity)
	v.validateAmount("included_per_seat", charge.IncludedPerSeat, maxQuantityPerSeat)
	v.validateUnitPrice("price", charge.Price, charge.Per)
	v.validateCount("per", charge.Per)
	v.validateEnum("tier_mode", charge.TierMode, GraduatedTiers, VolumeTiers)
	if len(charge.Tiers) > 0 && !charge.Price.IsZero() {
		v.addErrorf("it has both a price and tiers; keep one")
	}
	if len(charge.Tiers) == 0 && charge.TierMode != "" {
		v.addErrorf("it has a tier_mode but no tiers; add them or remove it")
	}
	if len(charge.Tiers) > maxListLength {
		v.addErrorf("it has more than %d tiers", maxListLength)
		return
	}
	var previousUpTo money.Amount
	for i, tier := range charge.Tiers {
		validator := v.appendLocation("tier %d", i+1)
		validator.validateUnitPrice("price", tier.Price, charge.Per)
		if isLastTier := i == len(charge.Tiers)-1; isLastTier && !tier.UpTo.IsZero() {
			validator.addErrorf("use above %s has no price; leave up_to out of the last tier", tier.UpTo)
		} else if !isLastTier && !previousUpTo.Less(tier.UpTo) {
			validator.addErrorf(
				"up_to is %s; it must be above %s, since tiers go from low to high",
				tier.UpTo,
				previousUpTo,
			)
		}
		previousUpTo = tier.UpTo
	}
}

func (v planValidator) validateLimit(plan *Plan, limit *Limit) {
	v.validateMeter(plan, limit.Meter, nil)
	v.validateAmount("at", limit.At, maxQuantity)
	v.validateAmount("per_seat", limit.PerSeat, maxQuantityPerSeat)
	v.validateEnum("action", limit.Action, ActionBlock, ActionDownshift)
	if limit.At.IsZero() && limit.PerSeat.IsZero() {
		v.addErrorf("it has no size; give `at` or `per_seat` above 0")
	}
	if limit.Action == ActionDownshift && limit.To == "" {
		v.addErrorf("a downshift needs the model to move to; add `to`")
	} else if limit.Action != ActionDownshift && limit.To != "" {
		v.addErrorf("`to` only applies to `action: downshift`")
	}
}

func (v planValidator) validateGuards(guards *Guards) {
	v.validateCount("requests_per_day", guards.RequestsPerDay)
	v.validateCount("tokens_per_day", guards.TokensPerDay)
	v.validateAmount("cost_per_day", guards.CostPerDay, maxPrice)
	v.validateCount("requests_per_minute", guards.RequestsPerMinute)
	v.validateCount("tokens_per_minute", guards.TokensPerMinute)
	v.validateCount("max_output_tokens", guards.MaxOutputTokens)
	v.validateCount("max_context_tokens", guards.MaxContextTokens)
	if guards.FallbackModel != "" && len(guards.BlockedModels) == 0 {
		v.addErrorf("fallback_model stands in for blocked_models; list those, or remove it")
	}
}
