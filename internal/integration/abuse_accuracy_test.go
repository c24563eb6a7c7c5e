package integration

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"tokenmargin/analytics/abuse"
	"tokenmargin/internal/calendar"
	"tokenmargin/sample-data/generator"
)

var abuseSeeds = flag.String("seeds", "", "measure the abuse report on demo companies of these seeds, such as 101-110")

// abuseScore counts accounts per abuse kind. The key "any" counts accounts of all kinds.
type abuseScore struct {
	injectedCountByKind, flaggedCountByKind, truePositivesByKind map[string]int
	// falsePositivesByKind counts flagged legitimate accounts. An abusive account flagged with the wrong kind is
	// neither a true nor a false positive.
	falsePositivesByKind map[string]int
	// Both maps are keyed by role. Accounts that were not injected have the role "ordinary".
	accountCountByRole, flaggedCountByRole map[string]int
}

func newAbuseScore() *abuseScore {
	return &abuseScore{
		injectedCountByKind:  map[string]int{},
		flaggedCountByKind:   map[string]int{},
		truePositivesByKind:  map[string]int{},
		falsePositivesByKind: map[string]int{},
		accountCountByRole:   map[string]int{},
		flaggedCountByRole:   map[string]int{},
	}
}

func (s *abuseScore) scoreSeed(t *testing.T, seed uint64, customerCount, monthCount, caseCount int) *workspaceFixture {
	sampleCompany := generator.New(generator.Config{
		Seed:                  seed,
		CustomerCount:         customerCount,
		MonthCount:            monthCount,
		AbuseCasesPerThousand: caseCount,
		EndMonth:              calendar.NewDay(2025, time.December, 1).GetMonth(),
	})
	fixture := openFixture(t, t.TempDir())
	fixture.requireNoError(fixture.Importer.ImportCompany(t.Context(), sampleCompany))
	abuseReport := fixture.runReport("abuse?by=account")
	flaggedKindsByID := map[string][]string{}
	for _, row := range abuseReport.getList("rows") {
		id := row.getPath("customer_id").getText()
		flaggedKindsByID[id] = append(flaggedKindsByID[id], row.getPath("kind").getText())
	}
	labelsByID := map[string]generator.LabeledAccount{}
	s.accountCountByRole["ordinary"] += int(abuseReport.getPath("summary.free_accounts").getNumber().Num().Int64())
	hasUsageByID := map[string]bool{}
	for _, row := range fixture.runReport("usage?by=customer&plan=free").getList("rows") {
		hasUsageByID[row.getPath("key").getText()] = true
	}
	for _, label := range sampleCompany.ListLabeledAccounts() {
		if !hasUsageByID[label.ID] { // The account has no usage records.
			continue
		}
		labelsByID[label.ID] = label
		s.accountCountByRole["ordinary"]--
		s.accountCountByRole[label.Role]++
		if label.AbuseKind != "" {
			s.injectedCountByKind[label.AbuseKind]++
			s.injectedCountByKind["any"]++
		}
	}
	for id, kinds := range flaggedKindsByID {
		label, isInjected := labelsByID[id]
		if !isInjected {
			label.Role = "ordinary"
		}
		s.flaggedCountByRole[label.Role]++
		for _, kind := range append(kinds, "any") {
			s.flaggedCountByKind[kind]++
			if label.AbuseKind == "" {
				s.falsePositivesByKind[kind]++
			} else if kind == label.AbuseKind || kind == "any" {
				s.truePositivesByKind[kind]++
			}
		}
	}
	return fixture
}

func (s *abuseScore) computePrecision(kind string) float64 {
	return 1 - float64(s.falsePositivesByKind[kind])/float64(s.flaggedCountByKind[kind])
}

func (s *abuseScore) computeRecall(kind string) float64 {
	return float64(s.truePositivesByKind[kind]) / float64(s.injectedCountByKind[kind])
}

func (s *abuseScore) String() string {
	var builder strings.Builder
	builder.WriteString(
		"\n| Kind | Planted | Flagged | Planted as this kind | As another | Innocent | Precision | Strict precision | Recall |\n",
	)
	for _, abuseKind := range append(slices.Clone(abuse.Kinds), "any") {
		kind := string(abuseKind)
		fmt.Fprintf(
			&builder,
			"| `%s` | %d | %d | %d | %d | %d | %.1f%% | %.1f%% | %.1f%% |\n",
			kind,
			s.injectedCountByKind[kind],
			s.flaggedCountByKind[kind],
			s.truePositivesByKind[kind],
			s.flaggedCountByKind[kind]-s.truePositivesByKind[kind]-s.falsePositivesByKind[kind],
			s.falsePositivesByKind[kind],
			100*s.computePrecision(kind),
			100*float64(s.truePositivesByKind[kind])/float64(s.flaggedCountByKind[kind]),
			100*s.computeRecall(kind),
		)
	}
	builder.WriteString("\n| Role | Accounts | Suspected |\n")
	for _, role := range slices.Sorted(maps.Keys(s.accountCountByRole)) {
		fmt.Fprintf(&builder, "| %s | %d | %d |\n", role, s.accountCountByRole[role], s.flaggedCountByRole[role])
	}
	return builder.String()
}

func TestAbuseOnSeeds(t *testing.T) {
	var firstSeed, lastSeed uint64
	if _, err := fmt.Sscanf(*abuseSeeds, "%d-%d", &firstSeed, &lastSeed); err != nil {
		t.Skip("run with -seeds 101-110 -v")
	}
	score := newAbuseScore()
	for seed := firstSeed; seed <= lastSeed; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { score.scoreSeed(t, seed, 1500, 3, 3) })
	}
	t.Log(score)
}

func TestAbuseReportDetectsInjectedAbuseAndMitigationsRaiseMargin(t *testing.T) {
	t.Parallel()
	score := newAbuseScore()
	fixture := score.scoreSeed(t, 1, 500, 2, 6)
	for _, kind := range abuse.Kinds {
		if !(score.computePrecision(string(kind)) >= 0.8 && score.computeRecall(string(kind)) >= 0.3) {
			t.Errorf("too few are right as %s: %s", kind, score)
		}
	}
	for _, groupBy := range []string{"finding", "account", "kind"} {
		fixture.runReport("abuse?by=" + groupBy).assertRowsSumToSummary("suspected_cost")
	}
	simulatedURLs := map[string]bool{"": true}
	for _, row := range slices.Concat(fixture.runReport("abuse").getList("rows"), fixture.runReport("abuse?by=feature").getList("rows")) {
		if whatIfURL := row.getPath("what_if").getText(); !simulatedURLs[whatIfURL] {
			simulatedURLs[whatIfURL] = true
			marginChange := fixture.runWhatIfURL(whatIfURL, row.getPath("customer_id").getText()).
				getPath("margin_change")
			if marginChange.getNumber().
				Sign() <=
				0 {
				t.Errorf("%s saves %s", row.getText(), marginChange.getText())
			}
		}
	}
	if len(simulatedURLs) < 5 {
		t.Errorf("only %d what-ifs were offered", len(simulatedURLs)-1)
	}
}
