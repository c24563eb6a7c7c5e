package app

import (
	"context"
	"strings"
	"time"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/config"
	"tokenmargin/internal/fx"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

// ConfigEditor applies manual edits to plans, prices, costs and settings. Each edit is an import that can be undone.
type ConfigEditor struct {
	store   *store.Store
	ledger  *ledger.Ledger
	configs *configRepository
}

// ChangeInfo holds the actor and summary of a manual edit.
type ChangeInfo struct{ Actor, Summary string }

func (c ChangeInfo) newImportRecord(document string) *store.Import {
	return &store.Import{Name: c.Summary, Actor: c.Actor, Document: document}
}

// EditPlans replaces the user-defined plans with the result of update.
func (e *ConfigEditor) EditPlans(
	ctx context.Context,
	changeInfo ChangeInfo,
	update func(pricing.PlansFile) pricing.PlansFile,
) error {
	return e.configs.editDocument(
		ctx,
		changeInfo.newImportRecord(plansDocument),
		false,
		func(configSource *config.Source) (any, error) {
			plans := update(configSource.ApplyDefaultCurrency(configSource.UserPlans))
			return setPlans(configSource, plans.ApplyDefaultCurrency(getImpliedCurrency(configSource)))
		},
	)
}

func setPlans(configSource *config.Source, plans pricing.PlansFile) (any, error) {
	if err := plans.Validate(); err != nil {
		return nil, err
	}
	configSource.UserPlans = plans
	return plans, nil
}

// EditPrices applies update to the workspace's price overrides, aliases and discounts.
func (e *ConfigEditor) EditPrices(
	ctx context.Context,
	changeInfo ChangeInfo,
	update func(*catalog.Overrides) error,
) error {
	return e.configs.editDocument(
		ctx,
		changeInfo.newImportRecord(pricesDocument),
		false,
		func(configSource *config.Source) (any, error) { return setPrices(configSource, update) },
	)
}

func setPrices(configSource *config.Source, update func(*catalog.Overrides) error) (any, error) {
	if err := update(&configSource.Prices); err != nil {
		return nil, err
	}
	if err := configSource.Prices.Validate(); err != nil {
		return nil, err
	}
	return configSource.Prices, nil
}

// LoadZone loads a time zone by its IANA name.
func LoadZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	if err != nil || name == "Local" {
		return nil, usererror.Newf(
			"%q is not a time zone; give an IANA name such as UTC, Europe/Berlin or Asia/Kolkata",
			name,
		)
	}
	return zone, nil
}

// SetTimeZone sets the time zone that defines days and months in reports.
func (e *ConfigEditor) SetTimeZone(ctx context.Context, actor, name string) error {
	zone, err := LoadZone(strings.TrimSpace(name))
	if err != nil {
		return err
	}
	record := ChangeInfo{Actor: actor, Summary: "Time zone set to " + zone.String()}.newImportRecord(settingsDocument)
	return e.configs.editDocument(ctx, record, false, func(configSource *config.Source) (any, error) {
		configSource.TimeZone = zone.String()
		if zone == time.UTC {
			configSource.TimeZone = ""
		}
		return configSource.Settings, e.store.Reader.CheckTimeZone(ctx, zone.String())
	})
}

// SetCurrency sets the reporting currency.
func (e *ConfigEditor) SetCurrency(ctx context.Context, actor, code string) error {
	currency, err := money.ParseCurrency(code)
	if err != nil {
		return usererror.Newf("%v", err)
	}
	firstUsageDay := calendar.MaxDay
	err = e.ledger.ReadSnapshot(ctx, func(snapshot *ledger.Snapshot) error {
		if !snapshot.IsEmpty() {
			firstUsageDay = snapshot.FirstDay
		}
		return nil
	})
	if err != nil {
		return err
	}
	record := ChangeInfo{
		Actor:   actor,
		Summary: "Reporting currency set to " + string(currency),
	}.newImportRecord(settingsDocument)
	return e.configs.editDocument(ctx, record, false, func(configSource *config.Source) (any, error) {
		var userErrors usererror.List
		if firstUsageDay != calendar.MaxDay &&
			!fx.NewTable(currency, configSource.ExchangeRates).CanConvert(money.USD, firstUsageDay) {
			userErrors.AddErrorf(
				"providers charge in USD, and there is no exchange rate from %s, the first day of usage; import the rates first",
				fx.MissingRate{From: money.USD, To: currency, Day: firstUsageDay},
			)
		}
		for _, closedMonth := range configSource.ClosedMonths {
			if closedMonth.Currency.NormalizeCode() != currency {
				userErrors.AddErrorf(
					"%s is closed in %s; reopen it first",
					closedMonth.Month,
					closedMonth.Currency.NormalizeCode(),
				)
			}
		}
		configSource.Currency = currency
		return configSource.Settings, userErrors.ToError()
	})
}

// EditCosts deletes the monthly cost that matches removedCost and merges newCosts into the stored costs.
func (e *ConfigEditor) EditCosts(
	ctx context.Context,
	changeInfo ChangeInfo,
	newCosts billing.CostConfig,
	removedCost billing.MonthlyCost,
) error {
	if err := newCosts.Validate(); err != nil {
		return err
	}
	return e.configs.editDocument(
		ctx,
		changeInfo.newImportRecord(costsDocument),
		false,
		func(configSource *config.Source) (any, error) {
			configSource.Costs, _ = configSource.Costs.RemoveMonthlyCost(removedCost).
				MergeCosts(newCosts, configSource.Currency.NormalizeCode())
			return configSource.Costs, configSource.Costs.Validate()
		},
	)
}
