package pricing

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics"
	"tokenmargin/analytics/optimize"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/download"
	"tokenmargin/web/page"
	"tokenmargin/web/page/editor"
	"tokenmargin/web/ui"
)

// pageURLHeader is the response header that gives the client script the URL of the rendered state.
const pageURLHeader = "X-Address"

// labState is the view model of the what-if page.
type labState struct {
	layout   ui.Layout
	filter   analytics.Filter
	choices  page.FilterChoices
	planSet  *pricing.PlanSet
	models   []string
	levers   leverChoices
	isEmpty  bool
	scenario *simulate.Scenario
	// expandedPath is the form path that the last row action changed.
	expandedPath string
	isSaved      bool
	result       *simulate.Result
	userError    error
}

// newLabState loads the lab's data from the workspace. If the URL has no period, the filter defaults to the complete
// months.
func (h *Handler) newLabState(c echo.Context, title, subtitle string) (state *labState, err error) {
	err = h.Pages.WithPage(c, func(context *page.Context) error {
		completeMonths := context.ListCompleteMonths()
		if context.From == 0 && context.Until == calendar.MaxDay &&
			len(completeMonths) > 0 {
			context.Filter = context.WithMonths(completeMonths[0], completeMonths[len(completeMonths)-1])
			context.Layout.CurrentURL, _ = url.Parse(
				ui.SetQueryParameters(
					context.Layout.CurrentURL,
					"from",
					completeMonths[0].String(),
					"to",
					completeMonths[len(completeMonths)-1].String(),
				),
			)
		}
		context.SetTitle(title, subtitle)
		state = &labState{
			layout:   context.Layout,
			filter:   context.Filter,
			choices:  context.GetFilterChoices(),
			planSet:  context.Config.PlanSet,
			models:   context.ListModels(),
			levers:   getLeverChoices(context),
			scenario: &simulate.Scenario{},
		}
		state.isEmpty = context.IsEmpty() || len(context.Config.PlanSet.Source.Plans) == 0
		return nil
	})
	return state, err
}

func (h *Handler) newWhatIfState(c echo.Context) (*labState, error) {
	return h.newLabState(c, "What-if", "Replay your real usage under other pricing.")
}

func encodeScenario(scenario *simulate.Scenario) string {
	text, _ := json.Marshal(scenario) // A Scenario contains no value that can fail to marshal.
	return string(text)
}

// parseScenarioFromQuery returns the scenario given by the "saved", "start" or "scenario" query parameter.
func (h *Handler) parseScenarioFromQuery(c echo.Context, filter analytics.Filter) (*simulate.Scenario, error) {
	switch ctx := c.Request().Context(); {
	case c.QueryParam("saved") != "":
		return h.Workspace.Scenarios.GetScenario(ctx, c.QueryParam("saved"))
	case c.QueryParam("start") != "":
		return optimize.BuildPresetScenario(ctx, h.Workspace.Ledger, filter, c.QueryParam("start"))
	}
	var scenario simulate.Scenario
	return &scenario, configfile.Decode([]byte(cmp.Or(c.QueryParam("scenario"), "{}")), &scenario)
}

// loadScenario loads the scenario from the query parameters. A user error is stored in userError for display and not
// returned.
func (h *Handler) loadScenario(c echo.Context, state *labState) error {
	scenario, err := h.parseScenarioFromQuery(c, state.filter)
	state.userError = err
	if err == nil {
		state.scenario = scenario
	} else if !usererror.IsUserError(err) {
		return err
	}
	return nil
}

// buildURL returns path with the lab's filter, the scenario and pairs as query parameters.
func (l *labState) buildURL(path string, pairs ...string) string {
	return l.filter.BuildLink(path, append([]string{"scenario", encodeScenario(l.scenario)}, pairs...)...)
}

// runScenario runs the simulation. A user error is stored in userError for display and not returned.
func (h *Handler) runScenario(c echo.Context, state *labState) error {
	state.layout.CurrentURL, _ = url.Parse(
		state.buildURL("/lab", "sort", state.filter.Sort, "offset", editor.FormatCountInput(state.filter.Offset)),
	)
	if state.userError == nil && !state.isEmpty {
		filter := state.filter
		filter.GroupBy = simulate.OnlyAffected
		state.result, state.userError = h.Workspace.Simulator.RunScenario(c.Request().Context(), filter, state.scenario)
		if !usererror.IsUserError(state.userError) {
			return state.userError
		}
	}
	return nil
}

func (h *Handler) handleLabPage(c echo.Context) error {
	state, err := h.newWhatIfState(c)
	if err != nil {
		return err
	}
	if err := h.loadScenario(c, state); err != nil {
		return err
	}
	state.expandedPath = c.QueryParam("opened")
	state.isSaved = c.QueryParam("kept") != ""
	if err := h.runScenario(c, state); err != nil {
		return err
	}
	return page.RenderHTML(c, http.StatusOK, labView(state))
}

func (h *Handler) handleDownloadScenario(c echo.Context) error {
	scenario, err := h.parseScenarioFromQuery(c, analytics.UnrestrictedFilter)
	if err != nil {
		return err
	}
	return download.SendYAML(c, "scenario.yaml", scenario)
}
