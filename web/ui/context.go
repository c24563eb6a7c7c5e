package ui

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

// renderState is the state shared by the components of one response.
type renderState struct {
	currency money.Currency
	// pendingGlossaryKeys holds the keys whose DefinitionButton has been rendered but whose popover has not.
	pendingGlossaryKeys map[string]bool
	// renderedBanners prevents duplicates, because the reports on one page share notices.
	renderedBanners map[report.Notice]bool
}

type renderStateKey struct{}

// NewContext returns the context for rendering one response with amounts in the given currency.
func NewContext(ctx context.Context, currency money.Currency) context.Context {
	return context.WithValue(ctx, renderStateKey{}, renderState{
		currency:            currency,
		pendingGlossaryKeys: map[string]bool{},
		renderedBanners:     map[report.Notice]bool{},
	})
}

func getRenderState(ctx context.Context) renderState {
	state, _ := ctx.Value(renderStateKey{}).(renderState)
	return state
}

// GetCurrency returns the reporting currency of the page being rendered.
func GetCurrency(ctx context.Context) money.Currency {
	return getRenderState(ctx).currency.NormalizeCode()
}

func (t Table) getCurrency(ctx context.Context) money.Currency {
	return cmp.Or(t.Currency, GetCurrency(ctx))
}

func (c Chart) withCurrency(currency money.Currency) Chart {
	c.MoneyPrefix = currency.GetPrefix()
	c.MoneyDecimals = currency.GetDecimals()
	return c
}

func registerGlossaryKey(ctx context.Context, key string) {
	if glossaryKeys := getRenderState(ctx).pendingGlossaryKeys; glossaryKeys != nil {
		glossaryKeys[key] = true
	}
}

func drainGlossaryKeys(ctx context.Context) []string {
	glossaryKeys := getRenderState(ctx).pendingGlossaryKeys
	defer clear(glossaryKeys)
	return slices.Sorted(maps.Keys(glossaryKeys))
}

// claimBanner reports whether notice has not been rendered in this response yet, and marks it as rendered.
func claimBanner(ctx context.Context, notice report.Notice) bool {
	banners := getRenderState(ctx).renderedBanners
	if banners[notice] {
		return false
	}
	if banners != nil {
		banners[notice] = true
	}
	return true
}
