package settings

import (
	"net/http"
	"net/url"
	"slices"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/app"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/download"
	"tokenmargin/web/middleware"
	"tokenmargin/web/page"
	"tokenmargin/web/page/editor"
)

const PlanSettingsPath = "/settings/plans"

func (h *Handler) handlePlanSettingsPage(c echo.Context) error {
	layout := h.Pages.NewLayout(
		c,
		"Plan terms",
		"What you charge. A dated version changes a price and leaves the past alone.",
	)
	config := h.Workspace.Ledger.GetConfig()
	return page.RenderHTML(c, http.StatusOK, planSettingsView(layout, config, getPlanOrigins(config)))
}

func (h *Handler) handleDownloadPlans(c echo.Context) error {
	return download.SendYAML(c, "plans.yaml", h.Workspace.Ledger.GetConfig().PlanSet.Source)
}

// planVersionKey identifies a plan version in URLs and forms.
type planVersionKey struct {
	name          string
	effectiveFrom calendar.Day
}

func parsePlanVersionKey(values url.Values) planVersionKey {
	// A missing or invalid date selects the undated version.
	effectiveFrom, _ := calendar.ParseDay(values.Get("effective_from"))
	return planVersionKey{name: values.Get("name"), effectiveFrom: effectiveFrom}
}

func (v planVersionKey) matchesPlan(plan pricing.Plan) bool {
	return pricing.IsSameName(plan.Name, v.name) && plan.EffectiveFrom == v.effectiveFrom
}

func buildPlanEditURL(plan *pricing.Plan, isNewVersion bool) string {
	query := url.Values{"name": {plan.Name}, "effective_from": {editor.FormatOptionalDay(plan.EffectiveFrom)}}
	if isNewVersion {
		query.Set("copy", "true")
	}
	return PlanSettingsPath + "/edit?" + query.Encode()
}

// handlePlansForm sets the overhead percentage or deletes a plan version.
func (h *Handler) handlePlansForm(c echo.Context) error {
	form, err := c.FormParams()
	if err != nil {
		return err
	}
	var updatedPlans pricing.PlansFile
	if err := configfile.DecodeForm(form, editor.FormPrefix, &updatedPlans); err != nil {
		return err
	}
	deletedVersion := parsePlanVersionKey(form)
	change := app.ChangeInfo{
		Actor:   middleware.GetPrincipal(c).Name,
		Summary: "Overhead set to " + editor.FormatOptionalAmount(updatedPlans.OverheadPercent) + "%",
	}
	if deletedVersion.name != "" {
		change.Summary = "Plan " + deletedVersion.name + " deleted"
	}
	err = h.Workspace.ConfigEditor.EditPlans(
		c.Request().Context(),
		change,
		func(plans pricing.PlansFile) pricing.PlansFile {
			plans.Plans = slices.DeleteFunc(slices.Clone(plans.Plans), deletedVersion.matchesPlan)
			return plans.MergePlans(pricing.PlansFile{OverheadPercent: updatedPlans.OverheadPercent})
		},
	)
	if err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, PlanSettingsPath)
}

// planForm is the view model of the plan editor.
type planForm struct {
	plan pricing.Plan
	// editedVersion identifies the stored version being edited. It is zero for a new version.
	editedVersion planVersionKey
	models        []string
	userError     error
}

func (h *Handler) handlePlanEditorPage(c echo.Context) error {
	requestedVersion := parsePlanVersionKey(c.QueryParams())
	plans := h.Workspace.Ledger.GetConfig().PlanSet.Source.Plans
	form := planForm{plan: pricing.Plan{Name: requestedVersion.name}}
	if i := slices.IndexFunc(plans, requestedVersion.matchesPlan); i >= 0 {
		form.plan = plans[i]
		if c.QueryParam("copy") == "" {
			form.editedVersion = requestedVersion
		} else {
			form.plan.EffectiveFrom = (max(calendar.GetDay(h.Workspace.Now()), requestedVersion.effectiveFrom).GetMonth() + 1).GetFirstDay()
		}
	}
	return h.renderPlanEditor(c, http.StatusOK, form)
}

func (h *Handler) renderPlanEditor(c echo.Context, status int, form planForm) error {
	err := h.Workspace.Ledger.ReadSnapshot(c.Request().Context(), func(snapshot *ledger.Snapshot) error {
		form.models = snapshot.ListModels()
		return nil
	})
	if err != nil {
		return err
	}
	layout := h.Pages.NewLayout(
		c,
		"New plan or version",
		"Amounts are in the plan's currency. Numbers can be written as 2M or 500k.",
	)
	if form.editedVersion.name != "" {
		layout.Title = "Edit " + form.editedVersion.name
	}
	return page.RenderHTML(c, status, planEditor(layout, form))
}

func (h *Handler) handleEditPlan(c echo.Context) error {
	values, err := c.FormParams()
	if err != nil {
		return err
	}
	isSaving := editor.ApplyRowAction(values) == ""
	form := planForm{editedVersion: parsePlanVersionKey(values)}
	var userErrors usererror.List
	userErrors.AddError(configfile.DecodeForm(values, editor.FormPrefix, &form.plan))
	editedPlans := []pricing.Plan{form.plan}
	editor.RemoveUnusedLimits(editedPlans)
	form.plan = editedPlans[0]
	if !isSaving {
		form.userError = userErrors.ToError()
		return h.renderPlanEditor(c, http.StatusOK, form)
	}
	userErrors.AddError(pricing.PlansFile{Plans: editedPlans}.Validate())
	if len(userErrors) == 0 {
		change := app.ChangeInfo{Actor: middleware.GetPrincipal(c).Name, Summary: "Plan " + form.plan.Name + " saved"}
		err := h.Workspace.ConfigEditor.EditPlans(
			c.Request().Context(),
			change,
			form.newOverrideEdit(h.Workspace.Ledger.GetConfig().PlanSet.Source.Plans),
		)
		if err == nil {
			return c.Redirect(http.StatusSeeOther, PlanSettingsPath)
		} else if !usererror.IsUserError(err) {
			return err
		}
		userErrors.AddError(err)
	}
	form.userError = userErrors
	return h.renderPlanEditor(c, http.StatusBadRequest, form)
}

// applyToPlans replaces editedVersion or appends the plan. It overwrites no other version, so a conflict is reported
// by validation and no data is lost.
func (form planForm) applyToPlans(plans pricing.PlansFile) pricing.PlansFile {
	plans.Plans = slices.Clone(plans.Plans)
	for i := range plans.Plans {
		if isSamePlan := pricing.IsSameName(plans.Plans[i].Name, form.plan.Name); isSamePlan || form.plan.Default {
			plans.Plans[i].Default = isSamePlan && form.plan.Default
		}
	}
	if i := slices.IndexFunc(plans.Plans, form.editedVersion.matchesPlan); i >= 0 {
		plans.Plans[i] = form.plan
	} else {
		plans.Plans = append(plans.Plans, form.plan)
	}
	return pricing.PlansFile{}.MergePlans(plans)
}
