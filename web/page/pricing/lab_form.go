package pricing

import (
	"net/http"
	"net/url"
	"slices"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/middleware"
	"tokenmargin/web/page"
	"tokenmargin/web/page/editor"
)

// readForm decodes the scenario from form and removes the plans that equal their current version.
func (l *labState) readForm(form url.Values) {
	l.userError = configfile.DecodeForm(form, editor.FormPrefix, l.scenario)
	editor.RemoveUnusedLimits(l.scenario.Plans)
	l.scenario.Plans = slices.DeleteFunc(l.scenario.Plans, func(plan pricing.Plan) bool {
		versions := l.planSet.FindPlan(plan.Name)
		return versions != nil && hasSamePricing(plan, *versions.GetLatest())
	})
}

func hasSamePricing(editedPlan, currentPlan pricing.Plan) bool {
	currentPlan.EffectiveFrom = 0
	return encodeScenario(&simulate.Scenario{Plans: []pricing.Plan{editedPlan.NormalizeDefaults()}}) ==
		encodeScenario(&simulate.Scenario{Plans: []pricing.Plan{currentPlan.NormalizeDefaults()}})
}

// listFormPlans returns the current plans, overridden and extended by the scenario's plans.
func (l *labState) listFormPlans() (plans []labPlan) {
	for _, versions := range l.planSet.Plans {
		if versions[0].IsDefined() && !slices.ContainsFunc(l.scenario.Plans, func(plan pricing.Plan) bool {
			return pricing.IsSameName(plan.Name, versions.GetName())
		}) {
			plan := *versions.GetLatest()
			plan.EffectiveFrom = 0
			plans = append(plans, labPlan{Plan: plan})
		}
	}
	for _, plan := range l.scenario.Plans {
		if currency := l.planSet.ResolveCurrency(&plan); currency != l.planSet.ResolveCurrency(&pricing.Plan{}) {
			plan.Currency = currency
		}
		plans = append(plans, labPlan{Plan: plan, isExpanded: true, isNew: l.planSet.FindPlan(plan.Name) == nil})
	}
	planOrder := append(l.planSet.ListNames(), "")
	slices.SortStableFunc(plans, func(a, b labPlan) int {
		return a.getSortIndex(planOrder) - b.getSortIndex(planOrder)
	})
	firstPaidIndex := slices.IndexFunc(plans, func(plan labPlan) bool { return !plan.IsFree() })
	if len(l.scenario.Plans)+len(l.scenario.Levers) == 0 && firstPaidIndex >= 0 && l.expandedPath == "" {
		plans[firstPaidIndex].isExpanded = true
	}
	return plans
}

type labPlan struct {
	pricing.Plan
	isExpanded, isNew bool
}

func (p labPlan) getSortIndex(planOrder []string) int {
	return slices.IndexFunc(planOrder, func(name string) bool { return name == "" || pricing.IsSameName(name, p.Name) })
}

func (h *Handler) parseLabPost(c echo.Context) (*labState, url.Values, error) {
	state, err := h.newWhatIfState(c)
	if err != nil {
		return nil, nil, err
	}
	form, err := c.FormParams()
	return state, form, err
}

// handleRunLab responds to a form change with the results fragment.
func (h *Handler) handleRunLab(c echo.Context) error {
	if c.FormValue(baseScenarioField) != "" {
		return h.handleRunLevers(c)
	}
	state, form, err := h.parseLabPost(c)
	if err != nil {
		return err
	}
	state.readForm(form)
	if err := h.runScenario(c, state); err != nil {
		return err
	}
	c.Response().Header().Set(pageURLHeader, state.layout.CurrentURL.String())
	return page.RenderHTML(c, http.StatusOK, labResults(state))
}

// handleEditLab applies a row action to the form, or saves the scenario.
func (h *Handler) handleEditLab(c echo.Context) error {
	if c.FormValue(baseScenarioField) != "" {
		return h.handleEditLevers(c)
	}
	state, form, err := h.parseLabPost(c)
	if err != nil {
		return err
	}
	state.expandedPath = editor.ApplyRowAction(form)
	state.readForm(form)
	savedFlag := ""
	if form.Get("do") == "save" && state.userError == nil {
		savedFlag = "true"
		state.userError = h.Workspace.Scenarios.SaveScenario(state.scenario, middleware.GetPrincipal(c).Name)
		if state.userError != nil && !usererror.IsUserError(state.userError) {
			return state.userError
		}
	}
	if state.userError == nil {
		return c.Redirect(http.StatusSeeOther, state.buildURL("/lab", "opened", state.expandedPath, "kept", savedFlag))
	}
	state.layout.CurrentURL, _ = url.Parse(state.buildURL("/lab"))
	return page.RenderHTML(c, http.StatusBadRequest, labView(state))
}
