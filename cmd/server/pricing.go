package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/apiclient"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/plaintext"
	"tokenmargin/internal/usererror"
)

type simulateCommand struct {
	Scenario string `arg:"" help:"A YAML or JSON file, or - for standard input."`
	scopeFlags
	Affected bool `help:"List only the customers who pay more or hit a limit."`
	rowFlags
}

func (cmd *simulateCommand) Run(session *commandSession) error {
	query := cmd.buildScopeQuery()
	if err := registry.ValidateWholeMonths(query); err != nil {
		return usageError{error: err}
	}
	if cmd.Affected {
		query.Set("by", "affected")
	}
	return session.withScenario(cmd.Scenario, query, func(input io.Reader) error {
		return cmd.fetchRows(session, http.MethodPost, "/api/v1/simulations", query, input)
	})
}

// withScenario passes the file at path, or stdin for "-", to callback. For a file, it sets the name parameter in query
// for error messages.
func (s *commandSession) withScenario(path string, query url.Values, callback func(io.Reader) error) error {
	if path == "-" {
		return callback(s.stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return usererror.Newf("%v; check the path", err)
	}
	defer file.Close()
	query.Set("name", path)
	return callback(file)
}

type optimizeCommand struct {
	Plan        string  `required:"" help:"The plan to reprice." placeholder:"PLAN"`
	Margin      float64 `help:"The margin rate to reach, as a fraction." default:"0.7"`
	Affected    float64 `help:"The largest share of the plan's customers who may pay more or hit a limit." default:"0.05"`
	DownshiftTo string  `help:"Make limits downshift to this model instead of blocking." placeholder:"MODEL"`
	periodFlags
	Format string `help:"table, json, csv, xlsx, or yaml for the best pricing as a scenario." enum:"table,json,csv,xlsx,yaml," default:"" placeholder:"FORMAT"`
	outputFlags
}

func (cmd *optimizeCommand) Run(session *commandSession) error {
	query := cmd.buildPeriodQuery()
	var userErrors usererror.List
	userErrors.AddError(registry.ValidateWholeMonths(query))
	if !(cmd.Margin > -10 && cmd.Margin < 1) {
		userErrors.AddErrorf("--margin is %v; give a fraction below 1, such as 0.7 for 70%%", cmd.Margin)
	}
	if !(cmd.Affected >= 0 && cmd.Affected <= 1) {
		userErrors.AddErrorf("--affected is %v; give a fraction from 0 to 1, such as 0.05 for 5%%", cmd.Affected)
	}
	if len(userErrors) > 0 {
		return usageError{error: userErrors}
	}
	cmd.Format = cmd.resolveFormat(cmd.Format, "json", "csv", "xlsx", "yaml")
	query["plan"] = []string{cmd.Plan}
	query["downshift_to"] = []string{cmd.DownshiftTo}
	query["format"] = []string{cmd.Format}
	query["margin"] = []string{fmt.Sprint(cmd.Margin)}
	query["affected"] = []string{fmt.Sprint(cmd.Affected)}
	err := cmd.fetchToOutput(session, cmd.Format == "xlsx", http.MethodGet, "/api/v1/optimum", query, nil)
	if err != nil || cmd.Format != "yaml" {
		return err
	}
	return printScenarioHeader(session.stderr, cmd.Output)
}

// printScenarioHeader prints the first comment line of the scenario file at path, so that the user sees a missed
// target before adopting the scenario.
func printScenarioHeader(out io.Writer, path string) error {
	if info, _ := os.Stat(path); path == "-" || info == nil || !info.Mode().IsRegular() {
		return nil
	}
	content, err := os.ReadFile(path)
	if err == nil {
		headerLine, _, _ := strings.Cut(strings.TrimPrefix(string(content), "# "), "\n")
		fmt.Fprintln(out, plaintext.EscapeControlCharacters(headerLine))
	}
	return err
}

type adoptCommand struct {
	Scenario string       `arg:"" help:"A YAML or JSON file, or - for standard input."`
	From     calendar.Day `help:"The first day of the new terms. The default is today." placeholder:"DAY"`
}

func (cmd *adoptCommand) Run(session *commandSession) error {
	query := url.Values{}
	if cmd.From != 0 {
		query.Set("effective_from", cmd.From.String())
	}
	var adoption simulate.Adoption
	err := session.withScenario(cmd.Scenario, query, func(input io.Reader) error {
		return session.withClient(mustExist, func(client *apiclient.Client) error {
			return client.DecodeResponse(&adoption, http.MethodPost, "/api/v1/adoptions", query, input)
		})
	})
	if err != nil {
		return err
	}
	var lines []string
	for _, planVersion := range adoption.PlanVersions {
		lines = append(
			lines,
			fmt.Sprintf(
				"%s from %s: %s",
				planVersion.Name,
				planVersion.EffectiveFrom,
				strings.Join(analytics.DescribePlan(planVersion.PrepareForBilling()), "; "),
			),
		)
	}
	if adoption.MovedCustomerCount > 0 {
		lines = append(
			lines,
			fmt.Sprintf("Moved %s to another plan.", report.FormatPlural(adoption.MovedCustomerCount, "customer")),
		)
	}
	var undoCommands []string
	for _, id := range slices.Backward(adoption.ImportIDs) {
		undoCommands = append(undoCommands, fmt.Sprint("tokenmargin undo ", id))
	}
	for _, line := range slices.Concat(lines, adoption.Notes, []string{
		"To take it back: " + strings.Join(undoCommands, "; "),
	}) {
		fmt.Fprintln(session.stdout, plaintext.EscapeControlCharacters(line))
	}
	return nil
}
