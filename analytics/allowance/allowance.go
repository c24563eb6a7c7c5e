// Package allowance computes a customer's remaining usage and the action for its next request. It applies the limit
// policy of package pricing, as scenario simulation does.
package allowance

import (
	"cmp"
	"slices"
	"time"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
)

// Actions, in ascending order of severity.
const (
	ActionAllow = "allow"
	ActionWarn  = "warn"
)

var actionsBySeverity = []string{ActionAllow, ActionWarn, pricing.ActionDownshift, pricing.ActionBlock}

// DefaultWarnThreshold is the default share of a limit at which the action becomes ActionWarn.
var DefaultWarnThreshold = money.MustParse("0.8")

// Request describes the customer's next request. Model and Feature may be empty.
type Request struct {
	Model, Feature string
	WarnThreshold  money.Amount
	Now            time.Time
}

// Response holds the decision and the customer's usage against its limits, quotas and allowances.
type Response struct {
	CustomerID string `json:"customer_id"`
	Plan       string `json:"plan"`
	Decision
	CycleStart time.Time `json:"cycle_start"`
	// ResetsAt is the time at which the cycle's allowances and limit reset.
	ResetsAt time.Time `json:"resets_at"`
	// Currency is the currency of cost meters.
	Currency   money.Currency    `json:"currency"`
	Limit      *LimitStatus      `json:"limit"`
	Quotas     []LimitStatus     `json:"quotas"`
	Allowances []AllowanceStatus `json:"allowances"`
	// The calling application must enforce MaxOutputTokens and MaxContextTokens on each request.
	MaxOutputTokens  int64 `json:"max_output_tokens,omitzero"`
	MaxContextTokens int64 `json:"max_context_tokens,omitzero"`
	// UnpricedRequestCount is the number of requests in the cycle that add nothing to a cost meter.
	UnpricedRequestCount int64 `json:"unpriced_requests"`
}

// Decision is the action to apply to the next request.
type Decision struct {
	Action string `json:"action"`
	// Model is the downshift target.
	Model string `json:"model,omitempty"`
	// Reason names the limit, quota or guard that determined Action.
	Reason string `json:"reason,omitempty"`
	// Message is shown to the end user, so it never includes costs.
	Message string `json:"message"`
	// RetryAt is the time at which a block or downshift ends, or zero if it does not expire.
	RetryAt time.Time `json:"retry_at,omitzero"`
}

// LimitStatus is the usage against a limit or quota.
type LimitStatus struct {
	Name            string        `json:"name"`
	Meter           pricing.Meter `json:"meter"`
	UsedAmount      money.Amount  `json:"used"`
	MaxAmount       money.Amount  `json:"at"`
	RemainingAmount money.Amount  `json:"remaining"`
	UsedShare       report.Share  `json:"share"`
	ResetsAt        time.Time     `json:"resets_at"`
}

// AllowanceStatus is the usage against the amount that a plan includes without charge.
type AllowanceStatus struct {
	Meter           pricing.Meter `json:"meter"`
	Models          []string      `json:"models,omitempty"`
	UsedAmount      money.Amount  `json:"used"`
	IncludedAmount  money.Amount  `json:"included"`
	RemainingAmount money.Amount  `json:"remaining"`
}

// requestEvaluator holds the state for computing one Response.
type requestEvaluator struct {
	*ledger.CycleUsage
	Request
	period   *pricing.Period
	response *Response
}

// EvaluateRequest evaluates a request against the customer's usage in the current cycle.
func EvaluateRequest(cycleUsage *ledger.CycleUsage, request Request) *Response {
	cycleEntries := cycleUsage.Cycle.Entries
	evaluator := requestEvaluator{
		CycleUsage: cycleUsage,
		Request:    request,
		period:     &cycleEntries[cycleUsage.CurrentIndex].Period,
		response: &Response{
			CustomerID: cycleUsage.Customer,
			Action:     ActionAllow,
			Message:    withinPlanMessage,
			Quotas:     []LimitStatus{},
			Allowances: []AllowanceStatus{},
		},
	}
	response := evaluator.response
	plan := evaluator.period.Plan
	response.Plan = plan.Name
	response.Currency = plan.Currency.NormalizeCode()
	response.CycleStart = evaluator.getDayStart(cycleEntries[0].From)
	response.ResetsAt = evaluator.getDayStart(cycleEntries[len(cycleEntries)-1].Until)
	if cycleUsage.IsInternal {
		response.Plan = pricing.InternalPlan
		return response
	}
	for i := range cycleEntries {
		// No exchange rate converts the cost to the plan's currency.
		if entry := &cycleEntries[i]; plan.ConvertToPlanCurrency(money.One, &entry.Period).IsZero() {
			response.UnpricedRequestCount += entry.GetRequestCount()
		} else {
			response.UnpricedRequestCount += entry.Cost.UnpricedCount
		}
	}
	for i := range plan.Usage {
		charge := &plan.Usage[i]
		usedAmount := evaluator.measureUsage(charge.Meter, charge.GetModelSelector())
		includedAmount := evaluator.period.GetAllowance(charge)
		response.Allowances = append(response.Allowances, AllowanceStatus{
			Meter:           charge.Meter,
			Models:          charge.Models,
			UsedAmount:      usedAmount,
			IncludedAmount:  includedAmount,
			RemainingAmount: money.Max(money.Zero, includedAmount.Sub(usedAmount)),
		})
	}
	evaluator.applyGuards(&plan.Guards)
	evaluator.applyLimit(plan.Limit)
	evaluator.applyQuotas(&plan.Guards)
	return response
}

func (e *requestEvaluator) getDayStart(day calendar.Day) time.Time {
	return time.UnixMicro(e.GetTimeWindow(day, day).From).In(e.Zone)
}

func (e *requestEvaluator) measureUsage(meter pricing.Meter, models pricing.ModelSelector) (usedAmount money.Amount) {
	for i := range e.Cycle.Entries {
		usedAmount = usedAmount.Add(e.period.Plan.MeasureUsage(e.Cycle, i, meter, models))
	}
	return usedAmount
}

// applyDecision keeps the more severe decision. Of two blocks, it keeps the one that ends later.
func (e *requestEvaluator) applyDecision(decision Decision) {
	current := &e.response.Decision
	isMoreSevere := slices.Index(actionsBySeverity, decision.Action) > slices.Index(actionsBySeverity, current.Action)
	areBothBlocks := decision.Action == pricing.ActionBlock && current.Action == pricing.ActionBlock
	endsLater := !current.RetryAt.IsZero() && decision.RetryAt.After(current.RetryAt)
	if isMoreSevere || areBothBlocks && endsLater {
		*current = decision
	}
}

func newDecision(policyDecision pricing.Decision, message string, retryAt time.Time) Decision {
	return Decision{
		Action:  policyDecision.Action,
		Model:   policyDecision.Model,
		Reason:  policyDecision.Reason,
		Message: message,
		RetryAt: retryAt,
	}
}

func (e *requestEvaluator) warnIfNearLimit(status *LimitStatus, windowLabel string) {
	if pricing.IsLimitReached(status.UsedAmount, status.MaxAmount.Mul(e.WarnThreshold)) {
		message := formatWarningMessage(status, windowLabel)
		e.applyDecision(Decision{Action: ActionWarn, Reason: status.Name, Message: message})
	}
}

func newLimitStatus(
	name string,
	meter pricing.Meter,
	usedAmount, maxAmount money.Amount,
	resetsAt time.Time,
) LimitStatus {
	return LimitStatus{
		Name:            name,
		Meter:           meter,
		UsedAmount:      usedAmount,
		MaxAmount:       maxAmount,
		RemainingAmount: money.Max(money.Zero, maxAmount.Sub(usedAmount)),
		UsedShare:       report.ComputeShare(usedAmount, maxAmount),
		ResetsAt:        resetsAt,
	}
}

func (e *requestEvaluator) applyLimit(limit *pricing.Limit) {
	if limit == nil {
		return
	}
	seatCount := e.period.Interval.GetSeatCount()
	usedAmount := e.measureUsage(limit.Meter, pricing.ModelSelector{})
	threshold := limit.GetThreshold(seatCount)
	status := newLimitStatus(pricing.ReasonLimit, limit.Meter, usedAmount, threshold, e.response.ResetsAt)
	e.response.Limit = &status
	switch decision := limit.CheckUsage(usedAmount, seatCount); decision.Action {
	case pricing.ActionBlock:
		e.applyDecision(newDecision(decision, formatBlockedMessage(&status, cycleWindowLabel), status.ResetsAt))
	case pricing.ActionDownshift:
		// This also replaces a guard's downshift, whose model is the input of selectDownshiftModel.
		if e.response.Action != pricing.ActionBlock {
			decision.Model = e.selectDownshiftModel(decision.Model)
			e.response.Decision = newDecision(decision, formatDownshiftMessage(&status), status.ResetsAt)
		}
	default:
		e.warnIfNearLimit(&status, cycleWindowLabel)
	}
}

// selectDownshiftModel returns targetModel, or the request's current model if pricing.CanDownshift returns false.
func (e *requestEvaluator) selectDownshiftModel(targetModel string) string {
	currentModel := cmp.Or(e.response.Model, e.Model)
	if currentModel == "" {
		return targetModel
	}
	currentRates := pricing.NewTokenRates(e.findRate(currentModel))
	if pricing.CanDownshift(currentRates, pricing.NewTokenRates(e.findRate(targetModel))) {
		return targetModel
	}
	return currentModel
}

// findRate returns the model's current rate, or nil if model is empty or has no price.
func (e *requestEvaluator) findRate(model string) *catalog.Rate {
	if model == "" {
		return nil
	}
	return e.Catalog.GetUSDRate(catalog.RateQuery{Model: model, Timestamp: e.Now})
}

func (e *requestEvaluator) applyQuotas(guards *pricing.Guards) {
	for _, quota := range guards.ListQuotas() {
		if quota.Threshold.IsZero() {
			continue
		}
		resetsAt := e.getDayStart(calendar.GetDay(e.Now.In(e.Zone)) + 1)
		windowLabel := dayWindowLabel
		if quota.IsPerMinute {
			resetsAt = e.Request.Now.Truncate(time.Minute).Add(time.Minute).In(e.Zone)
			windowLabel = minuteWindowLabel
		}
		usedAmount := quota.GetUsage(e.period, &e.TodayTotals, &e.MinuteTotals)
		status := newLimitStatus(quota.Name, quota.Meter, usedAmount, quota.Threshold, resetsAt)
		e.response.Quotas = append(e.response.Quotas, status)
		if decision := quota.CheckUsage(usedAmount); !decision.IsAllowed() {
			e.applyDecision(newDecision(decision, formatBlockedMessage(&status, windowLabel), resetsAt))
		} else if !quota.IsPerMinute {
			e.warnIfNearLimit(&status, windowLabel)
		}
	}
}

func (e *requestEvaluator) applyGuards(guards *pricing.Guards) {
	e.response.MaxOutputTokens = guards.MaxOutputTokens
	e.response.MaxContextTokens = guards.MaxContextTokens
	if len(guards.BlockedModels)+len(guards.BlockedFeatures) == 0 {
		return
	}
	model := pricing.NewModelName(e.Model, e.findRate(e.Model))
	if decision := guards.CheckAccess(model, e.Feature); !decision.IsAllowed() {
		e.applyDecision(newDecision(decision, formatAccessMessage(decision), time.Time{}))
	}
}
