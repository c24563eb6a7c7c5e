package integration

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"

	"tokenmargin/analytics/ledger"
)

func TestCostByTag(t *testing.T) {
	t.Parallel()
	specialTagNames := []string{`it's "quoted"`, "a.b", "a/b", "~1", "*", "$", "0", `back\slash`, "größe", "[0]"}
	lines := formatRequestWithCost("2026-03-01", "a", 1, `"tags":{"env":"prod"}`) + formatRequestWithCost(
		"2026-03-02",
		"b",
		2,
		`"tags":{"env":"prod","org":"x"}`,
	) +
		formatRequestWithCost("2026-03-02", "b", 4, `"tags":{"env":"test"}`) + formatRequestWithCost(
		"2026-04-01",
		"a",
		8,
	)
	for i, name := range specialTagNames {
		lines += formatRequestWithCost("2026-03-05", "a", 16, fmt.Sprintf(`"tags":{%q:"v%d"}`, name, i))
	}
	fixture := newFixture(t, "", "", lines)
	fixture.sendUsage(formatRequestWithCost("2026-03-03", "a", 32, `"tags":{"env":"test"}`))
	actual := fixture.runReport("usage?by=tag:env")
	actual.findRow("key", "prod").assertFields("cost=3 requests=2")
	actual.findRow("key", "test").assertFields("cost=36")
	actual.findRow("key", "(none)").assertFields("cost=168")
	actual.assertNotice("unused_tag", false)
	fixture.runReport("usage?by=tag:env&customer=b").findRow("key", "test").assertFields("cost=4")
	fixture.runReport("cache?by=tag:org").findRow("key", "x").assertFields("uncached_cost=2")
	fixture.runReport("usage?by=tag:evn").assertNotice("unused_tag", true)
	for i, name := range specialTagNames {
		actual := fixture.runReport("usage?by=" + url.QueryEscape("tag:"+name))
		actual.assertFields("total_rows=2")
		actual.findRow("key", fmt.Sprint("v", i)).assertFields("cost=16")
	}
	fixture.requireNoError(fixture.Ledger.ReadSnapshot(t.Context(), func(snapshot *ledger.Snapshot) error {
		names, err := snapshot.Store.Reader.ListTagNames(t.Context())
		expected := slices.Sorted(slices.Values(append(specialTagNames, "env", "org")))
		if !slices.Equal(names, expected) {
			t.Errorf("the tags in use are %q, expected %q", names, expected)
		}
		return err
	}))
	if _, err := fixture.Reports.RunReport(t.Context(), "usage", url.Values{"by": {"tag:"}}); err == nil {
		t.Error("a tag without a name was taken")
	}
}

func TestUsageGroupsBySparseTag(t *testing.T) {
	t.Parallel()
	taggedRequest := formatRequestWithCost("2026-03-01", "a", 1, `"tags":{"env":"prod"}`)
	fixture := newFixture(
		t,
		"",
		"",
		strings.Repeat(strings.Repeat(formatRequestWithCost("2026-03-01", "a", 1), 999)+taggedRequest, 5),
		formatRequestWithCost("2026-04-01", "a", 1),
		strings.Replace(taggedRequest, "03-01", "04-01", 1),
	)
	for _, query := range []string{"", "&customer=a"} {
		actual := fixture.runReport("usage?by=tag:env" + query)
		actual.findRow("key", "prod").assertFields("cost=6")
		actual.findRow("key", "(none)").assertFields("cost=4996")
	}
	fixture.runReport("usage?by=tag:org").assertNotice("unused_tag", true)
}

// Grouping by a tag that duplicates the feature must produce the same rows as grouping by feature.
func TestTagGroupingMatchesLedgerGrouping(t *testing.T) {
	forEachDataset(t, 3, func(t *testing.T, dataset *datasetFixture, random *rand.Rand) {
		fixture := openFixture(t, t.TempDir())
		dataset.importConfig(fixture)
		tagReplacer := strings.NewReplacer(
			`"feature":"chat"`,
			`"feature":"chat","tags":{"use":"chat"}`,
			`"feature":"search","uncached_input_tokens":0,`,
			`"tags":{"other":"x"},"uncached_input_tokens":0,`,
			`"feature":"search",`,
			"",
		)
		fixture.importFile(
			"usage.jsonl",
			tagReplacer.Replace(formatJSONLines(dataset.requests)+formatJSONLines(dataset.requests[:20])),
		)
		for _, query := range []string{
			"",
			"from=2024-01-01&to=2024-04-01",
			"plan=pro&from=2023-12-20",
			"customer=(unattributed)",
			"customer=" + pickRandom(random, dataset.subscriptions...).customer,
		} {
			actual := fixture.runReport("usage?by=tag:use&" + query)
			expected := fixture.runReport(
				"usage?by=feature&" + query,
			)
			if actual.getPath("rows").
				getText() !=
				expected.getPath("rows").
					getText() {
				t.Errorf(
					"%s: by tag %s, by feature %s",
					query,
					actual.getPath("rows").getText(),
					expected.getPath("rows").getText(),
				)
			}
		}
	})
}
