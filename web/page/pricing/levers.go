package pricing

import (
	"cmp"
	"net/http"
	"net/url"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/levers"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/page"
	"tokenmargin/web/page/editor"
	"tokenmargin/web/ui"
)

// leversState is the view model of the levers page. The page edits a scenario's levers and preserves its other fields
// for the lab.
type leversState struct {
	*labState
	report *levers.Report
}

// baseScenarioField is the form field that holds the scenario without its levers. Only the levers page posts it to the
// lab routes.
const baseScenarioField = "rest"

func (h *Handler) newLeversState(c echo.Context) (*leversState, error) {
	state, err := h.newLabState(c, "Levers", "What you save already, and what more you could.")
	return &leversState{labState: state}, err
}

func (s *leversState) encodeBaseScenario() string {
	baseScenario := *s.scenario
	baseScenario.Levers = nil
	return encodeScenario(&baseScenario)
}

func (s *leversState) readForm(form url.Values) {
	var editedScenario simulate.Scenario
	s.userError = cmp.Or(
		configfile.Decode([]byte(cmp.Or(form.Get(baseScenarioField), "{}")), s.scenario),
		configfile.DecodeForm(form, editor.FormPrefix, &editedScenario),
	)
	s.scenario.Levers = editedScenario.Levers
}

// runLevers computes the lever waterfall. A user error is stored in userError for display and not returned.
func (h *Handler) runLevers(c echo.Context, state *leversState) error {
	state.layout.CurrentURL, _ = url.Parse(state.buildURL("/levers"))
	if ctx := c.Request().Context(); state.userError == nil {
		state.userError = h.Workspace.Ledger.ReadSnapshot(ctx, func(snapshot *ledger.Snapshot) (err error) {
			state.report, err = levers.BuildWaterfallReport(
				ctx,
				snapshot,
				state.filter.WithGrouping(""),
				state.scenario.Levers,
			)
			return err
		})
		if !usererror.IsUserError(state.userError) {
			return state.userError
		}
	}
	return nil
}

func (h *Handler) handleLeversPage(c echo.Context) error {
	state, err := h.newLeversState(c)
	if err != nil {
		return err
	}
	if err := h.loadScenario(c, state.labState); err != nil {
		return err
	}
	if err := h.runLevers(c, state); err != nil {
		return err
	}
	return page.RenderHTML(c, http.StatusOK, leversView(state))
}

func (h *Handler) parseLeversPost(c echo.Context) (*leversState, error) {
	state, err := h.newLeversState(c)
	if err != nil {
		return nil, err
	}
	form, err := c.FormParams()
	if err != nil {
		return nil, err
	}
	editor.ApplyRowAction(form)
	state.readForm(form)
	return state, nil
}

// handleRunLevers responds to a form change with the results fragment.
func (h *Handler) handleRunLevers(c echo.Context) error {
	state, err := h.parseLeversPost(c)
	if err == nil {
		err = h.runLevers(c, state)
	}
	if err != nil {
		return err
	}
	c.Response().Header().Set(pageURLHeader, state.layout.CurrentURL.String())
	return page.RenderHTML(c, http.StatusOK, leverResults(state))
}

// handleEditLevers adds, reorders or removes a lever.
func (h *Handler) handleEditLevers(c echo.Context) error {
	state, err := h.parseLeversPost(c)
	if err != nil {
		return err
	} else if state.userError == nil {
		return c.Redirect(http.StatusSeeOther, state.buildURL("/levers"))
	}
	state.layout.CurrentURL, _ = url.Parse(state.buildURL("/levers"))
	return page.RenderHTML(c, http.StatusBadRequest, leversView(state))
}

// buildLabURL returns the pricing lab URL for the same scenario, with the period widened to whole months.
func (s *leversState) buildLabURL() string {
	widenedState := *s.labState
	widenedState.filter = s.filter.ExpandToWholeMonths()
	return widenedState.buildURL("/lab")
}

func (s *leversState) buildAPIURL() *url.URL {
	apiURL, _ := url.Parse(s.buildURL(page.GetReportPath(registry.Levers)))
	return apiURL
}

// filterSteps returns the non-zero steps already in use if isInUse is true, and the scenario's lever steps otherwise.
func (s *leversState) filterSteps(isInUse bool) (steps []levers.Step) {
	for _, step := range s.report.Rows {
		if step.IsRealized == isInUse && (!isInUse || !step.Change.Amount.IsZero()) {
			steps = append(steps, step)
		}
	}
	return steps
}

func (s *leversState) buildFigures(currency money.Currency) []ui.Figure {
	summary := s.report.Summary
	formatShare := func(part, total money.Amount, name string) string {
		if part.IsZero() || total.IsZero() {
			return ""
		}
		return report.FormatPercent(report.ComputeShare(part, total)) + " of " + name
	}
	figures := []ui.Figure{
		{Key: "list_cost", Value: page.FormatRoundedMoney(currency, summary.ListCost)},
		{
			Key:   "cost",
			Value: page.FormatRoundedMoney(currency, summary.Cost.ToOptional()),
			Note: cmp.Or(
				page.FormatUnpricedNote(summary.UnpricedRequests),
				formatShare(summary.Cost.Priced, summary.ListCost.Amount, "list price"),
			),
		},
	}
	if len(s.scenario.Levers) == 0 {
		return append(figures, ui.Figure{
			Key:   "saving_in_use",
			Value: page.FormatRoundedMoney(currency, summary.RealizedSaving),
		})
	}
	return append(figures,
		ui.Figure{
			Key:   "measured_saving",
			Value: page.FormatRoundedMoney(currency, summary.MeasuredSaving),
			Note:  formatShare(summary.MeasuredSaving.Amount, summary.Cost.Priced, "the cost"),
		},
		ui.Figure{
			Key:   "assumed_saving",
			Value: page.FormatRoundedMoney(currency, summary.AssumedSaving),
			Note:  formatShare(summary.AssumedSaving.Amount, summary.Cost.Priced, "the cost"),
		})
}

func (s *leversState) buildChart(currency money.Currency) ui.Chart {
	summary := s.report.Summary
	var bars []ui.WaterfallStep
	if summary.ListCost.Known {
		bars = append(bars, ui.WaterfallStep{
			Name:    report.GetLabel("list_cost"),
			Amount:  summary.ListCost.Amount,
			Color:   ui.ColorNeutral,
			IsTotal: true,
		})
	}
	appendSteps := func(steps []levers.Step, totalLabel string, cost money.Amount, color ui.Color) {
		for _, step := range steps {
			bar := ui.WaterfallStep{
				Name:   step.Name,
				Amount: step.Change.Amount,
				Color:  ui.GetGainColor(step.Change.Amount.Neg()),
			}
			if step.Basis == levers.Assumed {
				bar.Name = "Assumed · " + step.Name
				bar.Color = assumedColor
			}
			if step.Change.Known {
				bars = append(bars, bar)
			}
		}
		bars = append(bars, ui.WaterfallStep{Name: totalLabel, Amount: cost, Color: color, IsTotal: true})
	}
	appendSteps(s.filterSteps(true), report.GetLabel("cost"), summary.Cost.Priced, ui.ColorCost)
	if len(s.scenario.Levers) > 0 {
		appendSteps(
			s.filterSteps(false),
			report.GetLabel("cost_with_levers"),
			summary.CostWithLevers.Amount,
			ui.ColorRevenue,
		)
	}
	chart := ui.BuildWaterfallChart(
		currency,
		"From list price to request cost, and on through each lever",
		"Request cost",
		bars...)
	chart.IsHorizontal = true
	return chart
}

// assumedColor matches the color of the CSS class "assumed".
var assumedColor = ui.GetPaletteColor(2)
