package catalog

import (
	_ "embed"
	"encoding/json"
	"slices"
	"strings"
	"sync"

	"tokenmargin/internal/calendar"
)

//go:generate go run ./generate

// bundledData is a header line followed by one model per line, with tab-separated provider, name, keys and rows. Rows
// are JSON and are decoded lazily.
//
//go:embed bundled.tsv
var bundledData string

// bundledHeader stores the rate boundaries, so that they are available without decoding every model.
type bundledHeader struct {
	Source     string         `json:"source"`
	AsOf       calendar.Day   `json:"as_of"`
	Boundaries RateBoundaries `json:"cuts"`
}

var getBundledHeader = sync.OnceValue(func() (header bundledHeader) {
	line, _, _ := strings.Cut(bundledData, "\n")
	mustDecode(line, &header)
	return header
})

// GetBundledDate returns the date of the bundled prices.
func GetBundledDate() calendar.Day { return getBundledHeader().AsOf }

var getBundledIndex = sync.OnceValue(loadBundledIndex)

func loadBundledIndex() *listingIndex {
	_, body, _ := strings.Cut(bundledData, "\n")
	index := newListingIndex(strings.Count(body, "\n"))
	for line := range strings.Lines(body) {
		fields := strings.SplitN(line, "\t", 4)
		index.addListing(&modelListing{
			Provider: fields[0], Name: fields[1], AlternateNames: strings.Fields(fields[2]), AsOf: GetBundledDate(),
			origin:      OriginBundled,
			encodedRows: fields[3],
		})
	}
	return index
}

func mustDecode(text string, target any) {
	if err := json.Unmarshal([]byte(text), target); err != nil {
		panic("catalog: bundled.tsv is damaged; run go generate: " + err.Error())
	}
}

// EncodeBundle encodes models in the format of bundled.tsv.
func EncodeBundle(source string, asOf calendar.Day, models []Model) ([]byte, error) {
	header := bundledHeader{Source: source, AsOf: asOf}
	var body []byte
	for _, model := range models {
		header.Boundaries.addModel(model)
		rows, err := json.Marshal(model.Rows)
		if err != nil {
			return nil, err
		}
		body = append(body, strings.Join([]string{
			model.Provider,
			model.Name,
			strings.Join(model.AlternateNames, " "),
			string(rows),
		}, "\t")+"\n"...)
	}
	header.Boundaries.sortUnique()
	headerJSON, err := json.Marshal(header)
	return slices.Concat(headerJSON, []byte("\n"), body), err
}

// modelListing is a Model in a listingIndex.
type modelListing struct {
	Model
	origin      Origin
	encodedRows string
	decodeOnce  sync.Once
}

func (l *modelListing) getRows() []PriceRow {
	l.decodeOnce.Do(func() {
		if l.encodedRows != "" {
			mustDecode(l.encodedRows, &l.Rows)
		}
	})
	return l.Rows
}

func (l *modelListing) isFree() bool {
	return !slices.ContainsFunc(l.getRows(), func(priceRow PriceRow) bool {
		return priceRow.Rates[ComponentInput].IsPositive() || priceRow.Rates[ComponentOutput].IsPositive()
	})
}

// listingIndex indexes the listings of one catalog by name.
type listingIndex struct {
	listings      []*modelListing
	listingsByKey map[string][]*modelListing
	providers     map[string]bool
}

func newListingIndex(capacity int) *listingIndex {
	return &listingIndex{
		listings:      make([]*modelListing, 0, capacity),
		listingsByKey: make(map[string][]*modelListing, capacity*3/2),
		providers:     map[string]bool{},
	}
}

func (i *listingIndex) addListing(listing *modelListing) {
	i.listings = append(i.listings, listing)
	i.providers[listing.Provider] = true
	key := normalizeName(listing.Name)
	// A model's primary name takes precedence over another model's alternate name.
	i.listingsByKey[key] = slices.Insert(i.listingsByKey[key], 0, listing)
	for _, key := range listing.AlternateNames {
		i.listingsByKey[key] = append(i.listingsByKey[key], listing)
	}
}

var (
	// modelVendors sell their own models, so their prices apply when no provider is specified.
	modelVendors = []string{
		providerAnthropic,
		providerOpenAI,
		providerGoogle,
		providerDeepSeek,
		"x-ai",
		"mistral",
		"cohere",
		"moonshotai",
		"zhipuai",
		"minimax",
		"meta",
		"perplexity",
		"voyageai",
	}
	// resellers charge the vendor's price unless they list their own.
	resellers = []string{providerAWS, providerAzure, providerGoogle, providerOpenRouter}
	// subscriptionTools have prices that do not apply to other providers.
	subscriptionTools = []string{"cursor", "github-copilot", "openai-decisions"}
)

// listingMatch is a listing and the rank of its provider. A lower distance is a better match.
type listingMatch struct {
	*modelListing
	distance int
}

// findNearestListing returns the listing for keys with the best provider. Precedence: preferredProviders in order, the
// model's vendor, OpenRouter (the broadest marketplace), any other provider.
func (i *listingIndex) findNearestListing(preferredProviders []string, keys []string) (bestMatch listingMatch) {
	for _, key := range keys {
		for _, listing := range i.listingsByKey[key] {
			distance := slices.Index(preferredProviders, listing.Provider)
			switch vendorIndex := slices.Index(modelVendors, listing.Provider); {
			case distance == 0:
			case listing.isFree() && !strings.HasSuffix(key, ":free") && !strings.Contains(key, "moderation"):
				continue // A free listing at one provider does not imply that others are free.
			case distance > 0:
			case vendorIndex >= 0:
				distance = len(preferredProviders) + vendorIndex
			case listing.Provider == providerOpenRouter:
				distance = len(preferredProviders) + len(modelVendors)
			case slices.Contains(subscriptionTools, listing.Provider):
				continue
			default:
				distance = len(preferredProviders) + len(modelVendors) + 1
			}
			if bestMatch.modelListing == nil || distance < bestMatch.distance {
				bestMatch = listingMatch{modelListing: listing, distance: distance}
			}
		}
	}
	return bestMatch
}
