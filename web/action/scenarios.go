package action

import (
	"cmp"
	"net/url"
	"strconv"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/optimize"
	"tokenmargin/analytics/simulate"
	"tokenmargin/ingest/tabular"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/middleware"
)

// AdoptScenarioDocument parses scenarioText and adopts it from effectiveFromText, or from today if that is empty. name
// identifies the document in errors.
func (d *Data) AdoptScenarioDocument(
	c echo.Context,
	name string,
	scenarioText []byte,
	effectiveFromText string,
) (*simulate.Adoption, error) {
	from, err := calendar.ParseDay(effectiveFromText)
	if effectiveFromText != "" && (err != nil || from.ToTime().Year() < 2000 || from.ToTime().Year() > 2100) {
		return nil, usererror.Newf("effective_from is %q; give a day such as 2026-04-01", effectiveFromText)
	}
	var scenario simulate.Scenario
	if err := configfile.DecodeAndValidate(tabular.DecodeText(scenarioText), &scenario); err != nil {
		return nil, usererror.AddLocation(cmp.Or(name, "the scenario"), err)
	}
	return d.Workspace.Scenarios.AdoptScenario(c.Request().Context(), middleware.GetPrincipal(c).Name, &scenario, from)
}

// ParseGoal parses the "margin" and "affected" parameters. divisor is 1 for fractions and 100 for percentages.
func ParseGoal(query url.Values, divisor float64) (optimize.Goal, error) {
	var userErrors usererror.List
	parseShare := func(name, fallback string) float64 {
		if query.Get(name) == "" {
			value, _ := strconv.ParseFloat(fallback, 64)
			return value
		}
		value, err := strconv.ParseFloat(query.Get(name), 64)
		if err != nil {
			userErrors.AddErrorf("%s is %q; give a number", name, query.Get(name))
		}
		return value / divisor
	}
	goal := optimize.Goal{
		TargetMarginRate: parseShare("margin", "0.7"),
		MaxAffectedShare: parseShare("affected", "0.05"),
		DownshiftModel:   query.Get("downshift_to"),
	}
	return goal, userErrors.ToError()
}
