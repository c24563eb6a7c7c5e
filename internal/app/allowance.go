package app

import (
	"context"
	"net/url"
	"strings"
	"time"

	"tokenmargin/analytics/allowance"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// Allowances compares live usage with plan limits.
type Allowances struct {
	usageTracker *ledger.UsageTracker
	now          func() time.Time
}

// GetAllowance returns the remaining allowance of customer. query accepts model, feature and warn_at.
func (a *Allowances) GetAllowance(
	ctx context.Context,
	customer string,
	query url.Values,
) (response *allowance.Response, err error) {
	request := allowance.Request{
		Model:         query.Get("model"),
		Feature:       query.Get("feature"),
		WarnThreshold: allowance.DefaultWarnThreshold,
		Now:           a.now(),
	}
	if text := query.Get("warn_at"); text != "" {
		request.WarnThreshold, err = money.Parse(text)
		if err != nil || !request.WarnThreshold.IsPositive() || money.One.Less(request.WarnThreshold) {
			return nil, usererror.Newf(
				"warn_at is %q; give a fraction of the limit above 0 and up to 1, such as 0.8",
				text,
			)
		}
	}
	customer = strings.TrimSpace(customer)
	if customer == "" {
		return nil, usererror.Newf("the customer's id is empty; give the customer_id that its requests carry")
	}
	err = catchOverflow(errCostOverflow, func() error {
		return a.usageTracker.ReadCycleUsage(ctx, customer, request.Now, func(cycleUsage *ledger.CycleUsage) {
			response = allowance.EvaluateRequest(cycleUsage, request)
		})
	})
	return response, err
}
