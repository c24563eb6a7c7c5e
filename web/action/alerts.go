package action

import (
	"strconv"
	"time"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/alert"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/middleware"
)

func FormatOptionalTime(timestamp time.Time) string {
	if timestamp.IsZero() {
		return ""
	}
	return timestamp.Format(time.DateTime)
}

// LoadAlertState returns the stored alert state. For in-process calls it evaluates
// the rules first, because no background evaluation runs.
func (a *Alerts) LoadAlertState(c echo.Context) (*alert.State, error) {
	if a.IsInProcess {
		if err := a.Workspace.Alerts.CheckAlerts(c.Request().Context()); err != nil {
			return nil, err
		}
	}
	return a.Workspace.Alerts.GetAlertState(c.Request().Context())
}

func (a *Alerts) editRule(
	c echo.Context,
	verb string,
	applyEdit func(*alert.State, *ledger.Snapshot) (alert.Rule, error),
) (alert.Rule, error) {
	return a.Workspace.Alerts.EditAlertRule(c.Request().Context(), middleware.GetPrincipal(c).Name, verb, applyEdit)
}

func (a *Alerts) AddRule(c echo.Context) (alert.Rule, error) {
	// Read the body before editRule, so that a slow client does not hold the lock.
	kind := alert.Kind(c.FormValue("kind"))
	threshold := c.FormValue("threshold")
	target := alert.Target{
		Plan:     c.FormValue("plan"),
		Feature:  c.FormValue("feature"),
		Customer: c.FormValue("customer"),
	}
	return a.editRule(c, "Added", func(state *alert.State, snapshot *ledger.Snapshot) (alert.Rule, error) {
		return state.AddRule(snapshot, kind, threshold, target)
	})
}

func (a *Alerts) UpdateRule(c echo.Context) error {
	id := c.FormValue("id")
	threshold := c.FormValue("threshold")
	var isEnabled *bool
	if text := c.FormValue("on"); text != "" {
		value, err := strconv.ParseBool(text)
		isEnabled = &value
		if err != nil {
			return usererror.Newf("on is %q; give true or false", text)
		}
	}
	_, err := a.editRule(c, "Changed", func(state *alert.State, snapshot *ledger.Snapshot) (alert.Rule, error) {
		return state.UpdateRule(id, threshold, isEnabled, snapshot.Config.Currency)
	})
	return err
}

func (a *Alerts) RemoveRule(c echo.Context) error {
	id := c.FormValue("id")
	_, err := a.editRule(c, "Removed", func(state *alert.State, _ *ledger.Snapshot) (alert.Rule, error) {
		return state.RemoveRule(id)
	})
	return err
}
