package action

import (
	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/alert"
	"tokenmargin/internal/usererror"
	"tokenmargin/internal/webhook"
	"tokenmargin/web/middleware"
)

// DestinationRow is the API representation of a destination. It omits the URL and signing key, which are secrets.
type DestinationRow struct {
	Name            string `json:"name"`
	Format          string `json:"format" label:"Format"`
	Host            string `json:"host" label:"Host"`
	PendingCount    int    `json:"waiting" label:"Waiting"`
	DroppedCount    int    `json:"given_up" label:"Given up"`
	LastDeliveredAt string `json:"last_delivered" label:"Last delivered (UTC)"`
	LastFailedAt    string `json:"last_failed" label:"Last failed (UTC)"`
	LastFailure     string `json:"last_failure" label:"Last failure"`
	PauseReason     string `json:"paused" label:"Paused because"`
}

func BuildDestinationRows(state *alert.State) (rows []DestinationRow) {
	for _, destination := range state.Destinations {
		rows = append(rows, DestinationRow{
			Name:            destination.Name,
			Format:          string(destination.Format),
			Host:            destination.GetHost(),
			PendingCount:    len(destination.Outbox),
			DroppedCount:    destination.DroppedCount,
			LastDeliveredAt: FormatOptionalTime(destination.LastDeliveredAt),
			LastFailedAt:    FormatOptionalTime(destination.LastFailedAt),
			LastFailure:     destination.LastFailureReason,
			PauseReason:     destination.PauseReason,
		})
	}
	return rows
}

func (a *Alerts) AddDestination(c echo.Context) (secret string, err error) {
	if c.QueryParams().Has("url") {
		return "", usererror.Newf("the url is in the address, where proxies log it; send it in the body, as a form")
	}
	destination, err := a.Workspace.Alerts.AddDestination(
		c.Request().Context(),
		middleware.GetPrincipal(c).Name,
		c.FormValue("name"),
		webhook.Format(c.FormValue("format")),
		c.FormValue("url"),
	)
	return destination.FormatSecret(), err
}

func (a *Alerts) RemoveDestination(c echo.Context) error {
	return a.Workspace.Alerts.RemoveDestination(
		c.Request().Context(),
		middleware.GetPrincipal(c).Name,
		c.FormValue("name"),
	)
}

func (a *Alerts) ResumeDestination(c echo.Context) error {
	return a.Workspace.Alerts.ResumeDestination(
		c.Request().Context(),
		middleware.GetPrincipal(c).Name,
		c.FormValue("name"),
	)
}

// DestinationTest is the result of sending a test message.
type DestinationTest struct {
	IsDelivered bool   `json:"delivered"`
	Failure     string `json:"failure,omitempty"`
}

// Err returns nil if the test message was delivered.
func (t DestinationTest) Err() error {
	if t.IsDelivered {
		return nil
	}
	return usererror.Newf("the test did not reach the destination: %s", t.Failure)
}

func (a *Alerts) TestDestination(c echo.Context) (DestinationTest, error) {
	failure, err := a.Workspace.Alerts.SendTestAlert(
		c.Request().Context(),
		a.AlertSender,
		middleware.GetPrincipal(c).Name,
		c.FormValue("name"),
	)
	if err != nil {
		return DestinationTest{}, err
	}
	if failure != nil {
		return DestinationTest{Failure: failure.Reason}, nil
	}
	return DestinationTest{IsDelivered: true}, nil
}
