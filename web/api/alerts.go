package api

import (
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/alert"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/action"
)

type IncidentRow struct {
	Rule         string       `json:"rule" label:"Rule"`
	Subject      string       `json:"subject" label:"Subject"`
	Detail       string       `json:"detail" label:"Detail"`
	OpenedAt     string       `json:"opened" label:"Opened (UTC)"`
	ResolvedAt   string       `json:"resolved" label:"Resolved (UTC)"`
	IsHistorical bool         `json:"past" label:"About the past"`
	Kind         string       `json:"kind" label:"Kind"`
	Customer     string       `json:"customer"`
	Figure       money.Amount `json:"figure" label:"Figure" kind:"quantity"`
	Unit         string       `json:"unit" label:"Unit"`
	Link         string       `json:"link" label:"Page"`
	ID           string       `json:"id" label:"Id"`
}

func buildIncidentRows(incidents []alert.Incident) (rows []IncidentRow) {
	for _, incident := range incidents {
		rows = append(rows, IncidentRow{
			Rule:         incident.RuleID,
			Subject:      incident.Subject,
			Detail:       incident.Detail,
			OpenedAt:     action.FormatOptionalTime(incident.OpenedAt),
			ResolvedAt:   action.FormatOptionalTime(incident.ResolvedAt),
			IsHistorical: incident.IsHistorical,
			Kind:         string(incident.Kind),
			Customer:     incident.Customer,
			Figure:       incident.Value,
			Unit:         incident.Unit,
			Link:         incident.Link,
			ID:           incident.ID,
		})
	}
	return rows
}

func (h *Handler) handleGetIncidents(c echo.Context) error {
	state, err := h.Alerts.LoadAlertState(c)
	if err != nil {
		return err
	}
	incidents := state.OpenIncidents
	switch stateFilter := c.QueryParam("state"); stateFilter {
	case "", "open":
	case "resolved":
		incidents = state.ResolvedIncidents
	case "all":
		incidents = slices.Concat(state.OpenIncidents, state.ResolvedIncidents)
	default:
		return usererror.Newf("state is %q; give open, resolved or all", stateFilter)
	}
	return writeRowsWithTableColumns(
		c,
		"alerts",
		buildIncidentRows(incidents),
		"rule",
		"subject",
		"detail",
		"opened",
		"resolved",
	)
}

// RuleRow is the API representation of an alert rule.
type RuleRow struct {
	ID              string `json:"id" label:"Id"`
	IsEnabled       bool   `json:"on" label:"On"`
	Condition       string `json:"condition" label:"Condition"`
	EvaluationError string `json:"trouble" label:"Not checked because"`
	UnlistedCount   int    `json:"unlisted" label:"Unlisted"`
	Kind            string `json:"kind" label:"Kind"`
	Threshold       string `json:"threshold" label:"Threshold"`
	Currency        string `json:"currency" label:"Currency"`
	Plan            string `json:"plan"`
	Feature         string `json:"feature"`
	Customer        string `json:"customer"`
}

func newRuleRow(rule alert.Rule) RuleRow {
	row := RuleRow{
		ID:              rule.ID,
		IsEnabled:       !rule.IsDisabled,
		Condition:       rule.DescribeCondition(),
		EvaluationError: rule.EvaluationError,
		UnlistedCount:   rule.UnlistedCount,
		Kind:            string(rule.Kind),
		Currency:        string(rule.Currency),
		Plan:            rule.Plan,
		Feature:         rule.Feature,
		Customer:        rule.Customer,
	}
	if rule.Kind.HasThreshold() {
		row.Threshold = rule.Threshold.String()
	}
	return row
}

func (h *Handler) handleGetRules(c echo.Context) error {
	state, err := h.Alerts.LoadAlertState(c)
	if err != nil {
		return err
	}
	var rows []RuleRow
	for _, rule := range state.Rules {
		rows = append(rows, newRuleRow(rule))
	}
	return writeRowsWithTableColumns(c, "alert-rules", rows, "id", "on", "condition", "trouble")
}

func (h *Handler) handlePostRule(c echo.Context) error {
	rule, err := h.Alerts.AddRule(c)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusCreated, newRuleRow(rule))
}
