package pricing

import (
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/app"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

// maxComparedScenarios is the maximum number of saved scenarios in one comparison.
const maxComparedScenarios = 4

// scenarioComparison holds the baseline result followed by the results of the saved scenarios.
type scenarioComparison struct {
	names   []string
	results []*simulate.Result
}

func (h *Handler) handleSavedScenariosPage(c echo.Context) error {
	state, err := h.newLabState(c, "Saved scenarios", "Compare them side by side, on the same usage.")
	if err != nil {
		return err
	}
	ctx := c.Request().Context()
	savedScenarios, err := h.Workspace.Scenarios.ListScenarios(ctx)
	if err != nil {
		return err
	}
	selectedScenarios := []*simulate.Scenario{{Name: "Today"}}
	for i := range savedScenarios {
		selectedNames := c.QueryParams()["compare"]
		scenario := &savedScenarios[i].Scenario
		if (selectedNames == nil || slices.Contains(selectedNames, scenario.Name)) &&
			len(selectedScenarios) <= maxComparedScenarios {
			selectedScenarios = append(selectedScenarios, scenario)
		}
	}
	var comparison scenarioComparison
	var userErrors usererror.List
	for _, scenario := range selectedScenarios {
		result, err := h.Workspace.Simulator.RunScenario(ctx, state.filter, scenario)
		if usererror.IsUserError(err) {
			userErrors.AddError(usererror.AddLocation(scenario.Name, err))
			continue
		} else if err != nil {
			return err
		}
		comparison.names = append(comparison.names, scenario.Name)
		comparison.results = append(comparison.results, result)
	}
	state.userError = userErrors.ToError()
	return page.RenderHTML(c, http.StatusOK, savedScenariosView(state, savedScenarios, comparison))
}

func (h *Handler) handleDeleteScenario(c echo.Context) error {
	if err := h.Workspace.Scenarios.DeleteScenario(c.FormValue("name")); err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, "/lab/saved")
}

var comparisonFigureKeys = []string{
	"revenue", "cogs", "margin", "margin_rate", "margin_change", "customers_paying_more", "customers_limited",
	"unprofitable", "break_even_churn", "break_even_conversions", "bill_variation",
}

func getFigureCell(result *simulate.Result, key string) report.Cell {
	figures := result.GetFigures()
	return figures[slices.IndexFunc(figures, func(figure report.Figure) bool { return figure.Key == key })].Cell
}

type comparisonRow struct {
	Scenario string `json:"scenario"`
	simulate.Summary
}

// buildRows returns one row per scenario, so that each exported column holds a single value type.
func (c scenarioComparison) buildRows() report.AnyReport {
	var rows []comparisonRow
	for i, result := range c.results {
		rows = append(rows, comparisonRow{Scenario: c.names[i], Summary: result.Summary})
	}
	return report.NewRowsReport(rows)
}

func (c scenarioComparison) buildChart() ui.Chart {
	bars := ui.Series{Name: "Change in margin", Type: ui.SeriesBar, HasLabels: true}
	for _, result := range c.results[1:] {
		change := result.Summary.MarginChange
		if point := bars.AddMoney(result.Currency, change); change.Known {
			point.Text = result.Currency.FormatSigned(change.Amount)
			point.Color = ui.GetGainColor(change.Amount)
		}
	}
	return ui.Chart{
		Description: "Change in margin under each scenario", IsHorizontal: true, Categories: c.names[1:],
		Y: ui.Axis{Title: "Change in margin", Unit: ui.UnitMoney}, Series: []ui.Series{bars},
	}
}

func describeScenario(savedScenario app.SavedScenario) string {
	var parts []string
	scenario := savedScenario.Scenario
	for _, plan := range scenario.Plans {
		parts = append(parts, plan.Name+": "+strings.Join(analytics.DescribePlan(&plan), "; "))
	}
	for _, move := range scenario.Moves {
		parts = append(parts, "Moves "+move.From+" to "+move.To)
	}
	for _, swap := range scenario.Swaps {
		parts = append(parts, "Swaps "+swap.From+" for "+swap.To)
	}
	return strings.Join(
		append(parts, "Saved on "+savedScenario.SavedAt.Format("2 Jan 2006")+" by "+savedScenario.SavedBy+"."),
		". ",
	)
}
