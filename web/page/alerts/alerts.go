package alerts

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics"
	"tokenmargin/analytics/alert"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/auth"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/action"
	"tokenmargin/web/middleware"
	"tokenmargin/web/page"
)

// maxExpandedIncidents is the number of incidents shown per kind; the rest are collapsed.
const maxExpandedIncidents = 5

type alertsPageData struct {
	groups            []incidentGroup
	resolvedIncidents []alert.Incident
	rules             []alert.Rule
	destinations      []action.DestinationRow
	// plans, paidPlans and features are the selectable targets of a new rule.
	plans, paidPlans, features []string
	isAdmin                    bool
	alertsFormResult
}

type incidentGroup struct {
	kind          alert.Kind
	incidents     []alert.Incident
	unlistedCount int
}

// alertsFormResult is the result of a form submission on the alerts page.
type alertsFormResult struct {
	successMessage, secret string
	userError              error
	// form holds the rejected values, to repopulate the rule forms. A destination URL is never repopulated.
	form url.Values
}

// getSubmittedValue returns the rejected form's value for field, or "" if that form was for another kind.
func (r alertsFormResult) getSubmittedValue(kind alert.Kind, field string) string {
	if r.form.Get("kind") != string(kind) {
		return ""
	}
	return r.form.Get(field)
}

func groupIncidents(state *alert.State) (groups []incidentGroup) {
	for _, incident := range state.OpenIncidents {
		if len(groups) == 0 || groups[len(groups)-1].kind != incident.Kind {
			groups = append(groups, incidentGroup{kind: incident.Kind})
		}
		groups[len(groups)-1].incidents = append(groups[len(groups)-1].incidents, incident)
	}
	for _, rule := range state.Rules {
		if i := slices.IndexFunc(groups, func(group incidentGroup) bool { return group.kind == rule.Kind }); i >= 0 {
			groups[i].unlistedCount += rule.UnlistedCount
		}
	}
	return groups
}

// formatAlertHeadline lists each incident kind once, with its subject if there is one incident and the count
// otherwise.
func formatAlertHeadline(groups []incidentGroup) string {
	var kindLabels []string
	for _, group := range groups {
		subjectOrCount := group.incidents[0].Subject
		if count := len(group.incidents) + group.unlistedCount; count > 1 {
			subjectOrCount = report.FormatCount(count)
		}
		kindLabels = append(kindLabels, strings.ToLower(group.kind.GetTitle())+" ("+subjectOrCount+")")
	}
	return strings.Join(kindLabels, "; ")
}

func (h *Handler) handleAlertsPage(c echo.Context) error {
	return h.renderAlerts(c, http.StatusOK, alertsFormResult{})
}

func (h *Handler) renderAlerts(c echo.Context, status int, formResult alertsFormResult) error {
	state, err := h.Alerts.LoadAlertState(c)
	if err != nil {
		return err
	}
	pageData := alertsPageData{
		groups:            groupIncidents(state),
		resolvedIncidents: state.ResolvedIncidents,
		rules:             state.Rules,
		isAdmin:           middleware.GetPrincipal(c).HasRole(auth.Admin),
		alertsFormResult:  formResult,
	}
	if pageData.isAdmin {
		pageData.destinations = action.BuildDestinationRows(state)
		err = h.Workspace.Ledger.ReadSnapshot(c.Request().Context(), func(snapshot *ledger.Snapshot) error {
			pageData.plans = analytics.ListPlanNames(snapshot)
			pageData.paidPlans = snapshot.Config.PlanSet.ListNames()
			for _, dimensions := range snapshot.Dimensions {
				pageData.features = append(pageData.features, dimensions.Feature)
			}
			return nil
		})
		slices.Sort(pageData.features)
		pageData.features = slices.DeleteFunc(
			slices.Compact(pageData.features),
			func(name string) bool { return name == "" },
		)
	}
	if err != nil {
		return err
	}
	return page.RenderHTML(
		c,
		status,
		alertsView(h.Pages.NewLayout(c, "Alerts", "What needs a look while the month is running."), pageData),
	)
}

func (h *Handler) handleAlertsForm(c echo.Context) (err error) {
	var formResult alertsFormResult
	anchor := "#destinations"
	switch c.FormValue("do") {
	case "add-rule":
		_, err = h.Alerts.AddRule(c)
		anchor = "#rules"
	case "remove-rule":
		anchor = "#rules"
		err = h.Alerts.RemoveRule(c)
	case "add-destination":
		formResult.secret, err = h.Alerts.AddDestination(c)
	case "remove-destination":
		err = h.Alerts.RemoveDestination(c)
	case "resume":
		err = h.Alerts.ResumeDestination(c)
	case "test":
		var testResult action.DestinationTest
		testResult, err = h.Alerts.TestDestination(c)
		if err == nil {
			formResult.successMessage = "The test was delivered."
			err = testResult.Err()
		}
	default:
		anchor = "#rules"
		err = h.Alerts.UpdateRule(c)
	}
	switch {
	case usererror.IsUserError(err):
		return h.renderAlerts(c, http.StatusBadRequest, alertsFormResult{userError: err, form: c.Request().PostForm})
	case err != nil:
		return err
	case formResult.successMessage != "" || formResult.secret != "":
		return h.renderAlerts(c, http.StatusOK, formResult)
	}
	return c.Redirect(http.StatusSeeOther, alertsPath+anchor)
}
