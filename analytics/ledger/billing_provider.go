package ledger

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/pricing/catalog"
)

var (
	releaseSuffixPattern = regexp.MustCompile(`-(20\d{6}|20\d\d-\d\d-\d\d|latest)$`)
	separatorReplacer    = strings.NewReplacer(".", "-", "_", "-", " ", "-")
)

// ModelName is a model name without its release date suffix. Key is the same for the spelling variants in bills and
// logs.
type ModelName struct{ Key, Name string }

// NormalizeModelName normalizes canonicalName, or loggedName if canonicalName is empty.
func NormalizeModelName(canonicalName, loggedName string) ModelName {
	name := cmp.Or(canonicalName, loggedName)
	name = releaseSuffixPattern.ReplaceAllString(name[strings.LastIndexByte(name, '/')+1:], "")
	return ModelName{Key: strings.TrimSuffix(separatorReplacer.Replace(strings.ToLower(name)), "-0"), Name: name}
}

// ResolveBilledModel returns the normalized name of a model in a provider's bill.
func (s *Snapshot) ResolveBilledModel(provider, model string, day calendar.Day) ModelName {
	rate := s.Config.Catalog.GetRate(catalog.RateQuery{
		Provider:    provider,
		Model:       model,
		Timestamp:   day.ToTime(),
		ExchangeDay: day,
	})
	if rate != nil {
		return NormalizeModelName(rate.Model, model)
	}
	return NormalizeModelName("", model)
}

// getBillingProvider returns the billing provider according to the logs and the catalog: the gateway or cloud that
// served the requests, otherwise the model's vendor.
func (d *UsageDimensions) getBillingProvider() string {
	for i := range d.dailyRates {
		if rate := d.dailyRates[i].rate; rate != nil && rate.Provider != "" {
			return rate.Provider
		}
	}
	return catalog.NormalizeProvider(d.Provider)
}

// resolveBillingProviders returns the billing provider for each element of Snapshot.Dimensions, inferring it from the
// bills if the logs name none. Unmatched usage would be counted twice: as logged cost and as billed but unlogged cost.
func (m *BillMatch) resolveBillingProviders() []string {
	providers := make([]string, len(m.snapshot.Dimensions))
	unmatchedProviders := map[string]bool{} // Providers with a bill but no matched usage.
	for provider := range m.daysByProvider {
		unmatchedProviders[provider] = true
	}
	for i, dimensions := range m.snapshot.Dimensions {
		providers[i] = dimensions.getBillingProvider()
		delete(unmatchedProviders, providers[i])
	}
	var providersByModel map[string]map[string]bool
	inferredProviders := map[[2]string]string{}
	for i, dimensions := range m.snapshot.Dimensions {
		modelVendor := providers[i]
		if modelVendor != "" &&
			(dimensions.Provider != "" || m.daysByProvider[modelVendor] != nil || len(unmatchedProviders) == 0) {
			continue
		}
		if providersByModel == nil {
			providersByModel = m.indexProvidersByModel()
		}
		key := [2]string{modelVendor, dimensions.Model}
		if _, isCached := inferredProviders[key]; !isCached {
			inferredProviders[key] = m.inferBillingProvider(
				dimensions,
				modelVendor,
				providersByModel[NormalizeModelName(dimensions.CanonicalModel, dimensions.Model).Key],
				unmatchedProviders,
			)
		}
		providers[i] = inferredProviders[key]
	}
	for _, provider := range inferredProviders {
		delete(unmatchedProviders, provider)
	}
	if len(unmatchedProviders) == 1 { // Assign usage without a provider to the only unmatched bill.
		for provider := range unmatchedProviders {
			for i := range providers {
				providers[i] = cmp.Or(providers[i], provider)
			}
		}
	}
	return providers
}

// vendorByModelFamily identifies the vendor of a model that is not yet in the catalog.
var vendorByModelFamily = map[string]string{
	"claude": "anthropic",
	"gpt":    "openai",
	"ft:gpt": "openai",
	"gemini": "google",
}

func (m *BillMatch) inferBillingProvider(
	dimensions *UsageDimensions,
	modelVendor string,
	billedProviders, unmatchedProviders map[string]bool,
) string {
	// If modelVendor is known, exclude providers that already have matched usage.
	candidates := slices.DeleteFunc(slices.Collect(maps.Keys(billedProviders)), func(provider string) bool {
		return modelVendor != "" && !unmatchedProviders[provider]
	})
	if len(candidates) == 1 {
		return candidates[0]
	}
	family, _, _ := strings.Cut(strings.ReplaceAll(strings.ToLower(dimensions.Model), "/", "-"), "-")
	if modelVendor == "" && m.daysByProvider[family] != nil {
		return family
	}
	return cmp.Or(modelVendor, vendorByModelFamily[family])
}

// indexProvidersByModel maps each ModelName.Key to the providers whose bills list that model.
func (m *BillMatch) indexProvidersByModel() map[string]map[string]bool {
	providersByModel := map[string]map[string]bool{}
	seenPairs := map[[2]string]bool{}
	for i := range m.snapshot.Config.Bills.Days {
		billDay := &m.snapshot.Config.Bills.Days[i]
		for j := range billDay.Items {
			if providerModel := [2]string{billDay.Provider, billDay.Items[j].Model}; !seenPairs[providerModel] {
				key := m.snapshot.ResolveBilledModel(billDay.Provider, providerModel[1], billDay.Day).Key
				seenPairs[providerModel] = true
				if providersByModel[key] == nil {
					providersByModel[key] = map[string]bool{}
				}
				providersByModel[key][billDay.Provider] = true
			}
		}
	}
	return providersByModel
}
