package ledger

import (
	"slices"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/store/query"
)

// UsageDimensions is one combination of usage attributes, with names as logged.
type UsageDimensions struct {
	Provider, Model, Tier, Region, Feature, Source string
	// HasBilledCost and HasEstimatedCost indicate which cost the logs report for these requests.
	HasBilledCost, HasEstimatedCost bool
	// CanonicalModel is the catalog's name for the model, if it has one.
	CanonicalModel string

	key query.DimensionKey
	// version is the snapshot version that allocated the struct.
	version uint64
	// dailyRates[0] is the rate on firstDay.
	firstDay   calendar.Day
	dailyRates []dailyRate
}

type dailyRate struct {
	rate *catalog.Rate
	// representativeDay is a day with the same month and rate, or 0 if the rate is not yet resolved.
	representativeDay calendar.Day
	// hasExchangeRate distinguishes days without an exchange rate from days without a price.
	hasExchangeRate bool
}

// BuildRateQuery returns the catalog query for the rate of these dimensions on day.
func (d *UsageDimensions) BuildRateQuery(day calendar.Day) catalog.RateQuery {
	timestamp := (day + calendar.Day(d.key.DayShift)).ToTime().Add(time.Duration(d.key.Minute) * time.Minute)
	return catalog.RateQuery{
		Provider:     d.Provider,
		Model:        d.Model,
		Tier:         d.Tier,
		Region:       d.Region,
		Timestamp:    timestamp,
		PromptTokens: int64(d.key.PromptSize),
		ExchangeDay:  day,
	}
}

// GetRate returns the rate on day, or nil if unpriced. The dimensions must have usage on that day.
func (d *UsageDimensions) GetRate(day calendar.Day) *catalog.Rate {
	return d.dailyRates[day-d.firstDay].rate
}

func (d *UsageDimensions) isRateResolved(day calendar.Day) bool {
	i := int(day - d.firstDay)
	return i >= 0 && i < len(d.dailyRates) && d.dailyRates[i].representativeDay != 0
}

func (d *UsageDimensions) resolveRate(priceCatalog *catalog.Catalog, day calendar.Day) {
	if d.isRateResolved(day) {
		return
	}
	// Allocate whole months, so that a month can be searched for an equal rate.
	monthStart := day.GetMonth().GetFirstDay()
	monthEnd := (day.GetMonth() + 1).GetFirstDay()
	if d.dailyRates == nil {
		d.firstDay = monthStart
	}
	prependCount := max(0, d.firstDay-monthStart)
	d.dailyRates = slices.Insert(d.dailyRates, 0, make([]dailyRate, prependCount)...)
	d.firstDay -= prependCount
	d.dailyRates = append(d.dailyRates, make([]dailyRate, max(0, int(monthEnd-d.firstDay)-len(d.dailyRates)))...)
	_, hasExchangeRate := priceCatalog.ConvertCost(money.Zero, d.BuildRateQuery(day))
	resolvedRate := dailyRate{
		rate:              priceCatalog.GetRate(d.BuildRateQuery(day)),
		representativeDay: day,
		hasExchangeRate:   hasExchangeRate,
	}
	monthRates := d.dailyRates[monthStart-d.firstDay : monthEnd-d.firstDay]
	i := slices.IndexFunc(monthRates, func(rate dailyRate) bool {
		return rate.representativeDay != 0 && rate.rate == resolvedRate.rate && rate.hasExchangeRate == hasExchangeRate
	})
	if i >= 0 {
		resolvedRate = monthRates[i]
	}
	monthRates[day-monthStart] = resolvedRate
	if resolvedRate.rate != nil {
		d.CanonicalModel = resolvedRate.rate.Model
	}
}

// MatchesModels reports whether models selects Model or CanonicalModel.
func (d *UsageDimensions) MatchesModels(models pricing.ModelSelector) bool {
	isListed := slices.ContainsFunc(models.Names, func(name string) bool {
		return pricing.IsSameName(name, d.Model) || pricing.IsSameName(name, d.CanonicalModel)
	})
	return models.MatchesAll() || isListed != models.IsExclusion
}

// NewUsageDimensions resolves the symbols of key to strings.
func NewUsageDimensions(symbols *query.SymbolTable, key query.DimensionKey) *UsageDimensions {
	return &UsageDimensions{
		Provider:         symbols.GetText(key.Provider),
		Model:            symbols.GetText(key.Model),
		Tier:             symbols.GetText(key.Tier),
		Region:           symbols.GetText(key.Region),
		Feature:          symbols.GetText(key.Feature),
		Source:           symbols.GetText(key.Source),
		HasBilledCost:    key.HasBilledCost,
		HasEstimatedCost: key.HasEstimatedCost,
		key:              key,
	}
}
