// Package findings detects and ranks the largest savings, losses and costs, using only measured inputs.
package findings

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/money"
)

// Finding is a saving, loss or notable cost, with its amount.
type Finding struct {
	Kind   string       `json:"kind"`
	Amount money.Amount `json:"amount"`
	Text   string       `json:"text"`
	// Link is the URL of the page with the details. LinkLabel is the text of the link.
	Link      string `json:"link"`
	LinkLabel string `json:"action"`

	category category
	// planName is the plan that the finding concerns, or empty.
	planName string
	// scenario achieves the saving. It is nil in the other categories.
	scenario *simulate.Scenario
}

// category is the first sort key of the ranking.
type category int

const (
	categorySaving category = iota
	categoryLoss
	categorySpend
)

// detector finds one family of findings.
type detector struct {
	// detectFromTotals reads only the ledger's totals.
	detectFromTotals func(*analytics.Scope) []Finding
	// measureSavings, if set, replaces detectFromTotals where stored requests may be scanned.
	measureSavings func(context.Context, *monthAnalysis) ([]Finding, error)
}

// detectors is in the order in which savings are stacked: each is measured on the cost that the earlier ones leave.
var detectors = []detector{
	{detectFromTotals: detectCacheDrops, measureSavings: measureCacheRepairs},
	{detectFromTotals: detectCacheLosses, measureSavings: measureLevers},
	{detectFromTotals: detectPlanLosses, measureSavings: measurePlanLimits},
}

// topFindingCount is the length of the overview's list, and the length up to which spend findings pad a ranking.
const topFindingCount = 3

// savingDecimals is the precision of an estimated saving. Further digits contain only division rounding errors.
const savingDecimals = 8

// SelectTopFindings returns the first topFindingCount findings of the scope. It does not scan stored requests, so it
// finds no savings.
func SelectTopFindings(ctx context.Context, scope *analytics.Scope) ([]Finding, error) {
	findings := []Finding{}
	for _, detector := range detectors {
		findings = append(findings, detector.detectFromTotals(scope)...)
	}
	findings, err := rankWithSpend(ctx, scope, findings)
	return findings[:min(topFindingCount, len(findings))], err
}

// measureFindings returns the ranked findings of the analysed month, including its savings.
func measureFindings(ctx context.Context, analysis *monthAnalysis) ([]Finding, error) {
	var findings []Finding
	for _, detector := range detectors {
		if detector.measureSavings == nil {
			findings = append(findings, detector.detectFromTotals(analysis.monthScope)...)
			continue
		}
		measuredFindings, err := detector.measureSavings(ctx, analysis)
		if err != nil {
			return nil, err
		}
		findings = append(findings, measuredFindings...)
	}
	return rankWithSpend(ctx, analysis.monthScope, findings)
}

// rankWithSpend ranks findings, and pads them with spend findings if there are fewer than topFindingCount.
func rankWithSpend(ctx context.Context, scope *analytics.Scope, findings []Finding) ([]Finding, error) {
	findings = rankFindings(findings)
	if len(findings) >= topFindingCount {
		return findings, nil
	}
	spendFindings, err := detectTopSpend(ctx, scope)
	return rankFindings(append(findings, spendFindings...)), err
}

// rankFindings sorts findings in place by category, then by descending amount. It removes those without a positive
// amount, and the spend findings after index topFindingCount-1.
func rankFindings(findings []Finding) []Finding {
	findings = slices.DeleteFunc(findings, func(finding Finding) bool { return !finding.Amount.IsPositive() })
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.category, b.category), b.Amount.Cmp(a.Amount))
	})
	for len(findings) > topFindingCount && findings[len(findings)-1].category == categorySpend {
		findings = findings[:len(findings)-1]
	}
	return findings
}

// newSaving returns finding as a saving that links to scenario on the page at pagePath.
func newSaving(scope *analytics.Scope, finding Finding, pagePath string, scenario *simulate.Scenario) Finding {
	scenarioJSON, _ := json.Marshal(scenario) // A Scenario always marshals successfully.
	finding.Amount = finding.Amount.Round(savingDecimals)
	finding.Link = scope.BuildLink(pagePath, "scenario", string(scenarioJSON))
	finding.category = categorySaving
	finding.scenario = scenario
	return finding
}
