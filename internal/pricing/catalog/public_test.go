package catalog

import (
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

const genaiFile = `[{"id": "openai", "api_pattern": "", "models": [
  {"id": "gpt-5", "match": {"equals": "gpt-5"}, "prices": [
    {"prices": {"input_mtok": 1.25, "output_mtok": 10}},
    {"constraint": {"start_date": "2026-11-20"}, "prices": {"input_mtok": 1, "output_mtok": 8}}]},
  {"id": "o3", "match": {"equals": "o3"}, "prices": {"input_mtok": 10, "output_mtok": 40}},
  {"id": "nightly", "match": {"starts_with": "nightly"}, "prices": [
    {"prices": {"input_mtok": {"base": 2, "tiers": [{"start": 777, "price": 4}]}, "output_mtok": 6}},
    {"constraint": {"start_time": "22:15:00Z", "end_time": "02:00:00Z"}, "prices": {"input_mtok": 1, "output_mtok": 3}}]},
  {"id": "router", "match": {"equals": "router"}, "prices": {"input_mtok": -1, "output_mtok": -1}}]}]`

func buildLiteLLMFile(model, inputPrice string) string {
	return fmt.Sprintf(`{"sample_spec": {"input_cost_per_token": 0.0, "litellm_provider": "one of many"},
  %q: {"litellm_provider": "openai", "input_cost_per_token": %s, "output_cost_per_token": 1e-05},
  "banded": {"litellm_provider": "openai", "input_cost_per_token": 2.9999999999999997e-06, "output_cost_per_token": 1e-05,
    "input_cost_per_token_above_64k_tokens": 6e-06, "input_cost_per_token_batches": 1e-06, "output_cost_per_token_batches": 4e-06},
  "router": {"litellm_provider": "openai", "input_cost_per_token": -1, "output_cost_per_token": -1},
  "by-the-second": {"litellm_provider": "openai", "input_cost_per_token": 0, "output_cost_per_token": 0}}`, model, inputPrice)
}

func mustParseCatalog(t *testing.T, file, asOf string) []Model {
	t.Helper()
	models, err := ParsePublicCatalog([]byte(file), mustParseDay(asOf))
	if err != nil || !IsPublicCatalog([]byte(file[:min(len(file), 4096)])) {
		t.Fatalf("not recognised, or: %v", err)
	}
	return models
}

func TestNewerDatedCatalogOverridesBundledPrices(t *testing.T) {
	catalog := New(Overrides{ImportedModels: mustParseCatalog(t, genaiFile, "2026-12-01")})
	assertRates(t, catalog, RateQuery{Model: "gpt-5", Timestamp: mustParseTime("2026-11-19")}, "1.25/10")
	assertRates(t, catalog, RateQuery{
		Model:     "gpt-5",
		Timestamp: mustParseTime("2026-11-19"),
		Tier:      "priority",
	}, "2.5/20")
	assertRates(t, catalog, RateQuery{Model: "gpt-5", Timestamp: mustParseTime("2026-11-20")}, "1/8")
	// The imported catalog lacks a price reduction, so the bundled price applies.
	assertRates(t, catalog, RateQuery{Model: "o3"}, "2/8")
	assertRates(t, catalog, RateQuery{
		Model:        "nightly-001",
		Timestamp:    mustParseTime("2026-06-01 22:14"),
		PromptTokens: 778,
	}, "4/6")
	assertRates(t, catalog, RateQuery{Model: "nightly", Timestamp: mustParseTime("2026-06-01 01:59")}, "1/3")
	assertRates(t, catalog, RateQuery{Model: "nightly-mini"}, "unpriced")
	assertRates(t, catalog, RateQuery{Model: "router"}, "unpriced")
	boundaries := catalog.GetRateBoundaries()
	if boundaries.PromptSizes[0] != 777 ||
		boundaries.Minutes[len(boundaries.Minutes)-1] != 22*60+15 ||
		boundaries.TimeDependentNames[1] != "nightly" {
		t.Errorf("cuts %+v", boundaries)
	}
}

func TestOlderCatalogOnlyAddsMissingModels(t *testing.T) {
	catalog := New(Overrides{ImportedModels: mustParseCatalog(t, genaiFile, "2026-08-01")})
	assertRates(t, catalog, RateQuery{Model: "gpt-5", Timestamp: mustParseTime("2026-12-01")}, "1.25/10")
	assertRates(t, catalog, RateQuery{Model: "nightly", Timestamp: mustParseTime("2026-06-01 12:00")}, "2/6")
}

func TestUndatedCatalogPreservesPriceHistory(t *testing.T) {
	var overrides Overrides
	overrides.AddImportedModels(mustParseCatalog(t, buildLiteLLMFile("gpt-5-2025-08-07", "2e-06"), "2026-12-01"))
	overrides.AddImportedModels(mustParseCatalog(t, buildLiteLLMFile("gpt-5-2025-08-07", "3e-06"), "2027-01-01"))
	changedCount := overrides.AddImportedModels(
		mustParseCatalog(t, buildLiteLLMFile("gpt-5-2025-08-07", "9e-06"), "2026-11-01"),
	)
	if changedCount != 0 {
		t.Errorf("an older file changed %d models", changedCount)
	}
	catalog := New(overrides)
	for date, expected := range map[string]string{"2026-11-30": "1.25/10", "2026-12-01": "2/10", "2027-01-01": "3/10"} {
		assertRates(t, catalog, RateQuery{Model: "gpt-5-2025-08-07", Timestamp: mustParseTime(date)}, expected)
	}
	assertRates(t, catalog, RateQuery{Model: "banded", Timestamp: mustParseTime("2020-01-01")}, "3/10")
	assertRates(t, catalog, RateQuery{Model: "banded", PromptTokens: 64_001}, "6/10")
	assertRates(t, catalog, RateQuery{Model: "banded", Tier: "batch"}, "1/4")
	assertRates(t, catalog, RateQuery{Model: "router"}, "unpriced")
	assertRates(t, catalog, RateQuery{Model: "by-the-second"}, "unpriced")
}

func TestParsePublicCatalogRejectsOtherFormats(t *testing.T) {
	for _, file := range []string{"", "{}", "[]", "model,input\n", `{"model":"x","usage":{"input_tokens":1}}`, `[{"id":"a","model":"x"}]`,
		`{"id":"a","model_map_information":{"litellm_provider":"openai"}}`} {
		if _, err := ParsePublicCatalog([]byte(file), 1); IsPublicCatalog([]byte(file)) || !usererror.IsUserError(err) {
			t.Errorf("%q: recognised, or: %v", file, err)
		}
	}
	if _, err := ParsePublicCatalog([]byte(genaiFile[:200]), 1); !usererror.IsUserError(err) {
		t.Errorf("a cut file: %v", err)
	}
}

func readCorpusFile(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile("../../../../shared/corpus/" + name)
	if err != nil {
		t.Skip("the real files are not here")
	}
	if strings.HasSuffix(name, ".gz") {
		gzipReader, err := gzip.NewReader(bytes.NewReader(data))
		if err == nil {
			data, err = io.ReadAll(gzipReader)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return data
}

// Both files date from August 2026, regardless of the import date.
func TestOutdatedPublicCatalogsPreserveBundledRates(t *testing.T) {
	var overrides Overrides
	for _, name := range []string{"prices/genai-prices-v2.json.gz", "prices/litellm.json.gz"} {
		changedCount := overrides.AddImportedModels(mustParseCatalog(t, string(readCorpusFile(t, name)), "2027-01-02"))
		if changedCount < 1000 {
			t.Errorf("%s has %d models", name, changedCount)
		}
	}
	if err := overrides.Validate(); err != nil {
		t.Error(err)
	}
	bundledCatalog := New(Overrides{})
	mergedCatalog := New(overrides)
	for _, modelEntry := range bundledCatalog.SearchModels("") {
		for _, provider := range []string{modelEntry.Provider, ""} {
			for _, date := range []string{"2026-01-01", "2027-02-01"} {
				rateQuery := RateQuery{Provider: provider, Model: modelEntry.Model, Timestamp: mustParseTime(date)}
				bundledRate := bundledCatalog.GetRate(rateQuery)
				if bundledRate != nil &&
					len(bundledRate.assumptions) == 0 {
					assertRates(
						t,
						mergedCatalog,
						rateQuery,
						bundledRate.GetComponentRate(ComponentInput).
							String()+
							"/"+bundledRate.GetComponentRate(ComponentOutput).
							String(),
					)
				}
			}
		}
	}
	rateQuery := (RateQuery{
		Model: "deepinfra/Qwen/Qwen3-14B",
	})
	if mergedCatalog.GetRate(rateQuery).Source.Origin != OriginImported {
		t.Error("a model that only LiteLLM lists is not priced from it")
	}
	t.Log(mergedCatalog.GetRateBoundaries())
}

// The recorded costs were computed by the genai-prices library.
func TestRecordedResponseCostsMatchGenAIPrices(t *testing.T) {
	expected, err := csv.NewReader(bytes.NewReader(readCorpusFile(t, "responses/expected.csv"))).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	// expected.csv has only three token counts, so responses with other counts cannot be checked.
	unsupportedCountsPattern := regexp.MustCompile(
		`"(cache_creation_input_tokens|cache_write_tokens|web_search_requests)": [1-9]|AUDIO|-image"|-image-`,
	)
	catalog := New(Overrides{})
	lines := bytes.Split(readCorpusFile(t, "responses/responses.jsonl"), []byte("\n"))
	for i, row := range expected[1:] {
		var response struct {
			Model, ModelVersion string
			Timestamp           time.Time
		}
		if err := json.Unmarshal(lines[i], &response); err != nil {
			t.Fatal(err)
		}
		parseCount := func(column int) int64 { value, _ := strconv.ParseInt(row[column], 10, 64); return value }
		rate := catalog.GetRate(RateQuery{
			Model:        response.Model + response.ModelVersion,
			Timestamp:    response.Timestamp,
			PromptTokens: parseCount(2),
		})
		if rate == nil || rate.Provider != row[1] {
			t.Fatalf("%s: %+v resolves to %+v", row[0], response, rate)
		}
		actual := rate.ComputeCost(&usage.Counts{
			inputField:     parseCount(2) - parseCount(3),
			cacheReadField: parseCount(3),
			outputField:    parseCount(4),
		}).GetTotal()
		if actual != mustParseUSD(row[5]) && !unsupportedCountsPattern.Match(lines[i]) {
			t.Errorf("%s, %s: cost %s; expected %s", row[0], rate.Model, actual, row[5])
		}
	}
}
