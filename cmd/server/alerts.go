package main

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"tokenmargin/internal/apiclient"
	"tokenmargin/internal/plaintext"
	"tokenmargin/internal/usererror"
	"tokenmargin/internal/webhook"
	"tokenmargin/web/action"
	"tokenmargin/web/api"
)

const (
	rulesPath            = "/api/v1/alert-rules"
	destinationsPath     = "/api/v1/alert-destinations"
	defaultAlertInterval = time.Minute
)

// alertFlags holds the alert flags of the serve command.
type alertFlags struct {
	AlertNetwork  []string      `help:"A private network or address that alerts may be sent to, such as 10.0.0.0/8." env:"TOKENMARGIN_ALERT_NETWORK" placeholder:"CIDR"`
	AlertInterval time.Duration `help:"How often the rules of alerts are checked." default:"1m" env:"TOKENMARGIN_ALERT_INTERVAL"`
}

func (f *alertFlags) parseAlertNetworks() (networks webhook.AllowedNetworks, err error) {
	if f.AlertInterval <= 0 {
		return nil, usererror.Newf("--alert-interval is %s; give a time above 0, such as 1m", f.AlertInterval)
	}
	for _, text := range f.AlertNetwork {
		network, _ := netip.ParsePrefix(text)
		if address, err := netip.ParseAddr(text); err == nil {
			network = netip.PrefixFrom(address, address.BitLen())
		}
		if !network.IsValid() {
			return nil, usererror.Newf("--alert-network is %q; give an address or a network, such as 10.0.0.0/8", text)
		}
		networks = append(networks, network)
	}
	return networks, nil
}

type alertsCommand struct {
	List  listIncidentsCommand `cmd:"" default:"withargs" help:"List the open incidents."`
	Rules struct {
		List   listRulesCommand  `cmd:"" default:"withargs" help:"List the rules."`
		Add    addRuleCommand    `cmd:"" help:"Add a budget or a margin target."`
		Set    setRuleCommand    `cmd:"" help:"Change a rule's threshold, or turn it on or off."`
		Remove removeRuleCommand `cmd:"" help:"Remove a budget or a margin target."`
	} `cmd:"" help:"Manage what is watched."`
	Destinations struct {
		List   listDestinationsCommand  `cmd:"" default:"withargs" help:"List the destinations, with their last failures."`
		Add    addDestinationCommand    `cmd:"" help:"Add one, and print a webhook's signing secret, once."`
		Test   testDestinationCommand   `cmd:"" help:"Send a test message."`
		Resume resumeDestinationCommand `cmd:"" help:"Send to a paused destination again, as after a restore."`
		Remove removeDestinationCommand `cmd:"" help:"Remove one, with its waiting messages."`
	} `cmd:"" help:"Manage where alerts are sent."`
}

type listIncidentsCommand struct {
	State string `help:"open, resolved or all." enum:"open,resolved,all" default:"open"`
	rowFlags
}

func (cmd *listIncidentsCommand) Run(session *commandSession) error {
	return cmd.fetchRows(session, http.MethodGet, "/api/v1/alerts", url.Values{"state": {cmd.State}}, nil)
}

type listRulesCommand struct{ rowFlags }

func (cmd *listRulesCommand) Run(session *commandSession) error {
	return cmd.fetchRows(session, http.MethodGet, rulesPath, url.Values{}, nil)
}

type addRuleCommand struct {
	Kind      string `arg:"" help:"budget or plan_margin." enum:"budget,plan_margin"`
	Threshold string `arg:"" help:"A month's budget, or a margin such as 70%."`
	Plan      string `help:"Only this plan."`
	Feature   string `help:"Only this feature, in a budget."`
	Customer  string `help:"Only this customer, in a budget."`
}

func (cmd *addRuleCommand) Run(session *commandSession) error {
	return session.withClient(mayCreate, func(client *apiclient.Client) error {
		var rule api.RuleRow
		query := url.Values{
			"kind":      {cmd.Kind},
			"threshold": {cmd.Threshold},
			"plan":      {cmd.Plan},
			"feature":   {cmd.Feature},
			"customer":  {cmd.Customer},
		}
		err := client.DecodeResponse(&rule, http.MethodPost, rulesPath, query, nil)
		if err == nil {
			fmt.Fprintf(session.stdout, "Added %s: %s.\n", rule.ID, plaintext.EscapeControlCharacters(rule.Condition))
		}
		return err
	})
}

type ruleArgument struct {
	ID string `arg:"" help:"The rule's id, as the list of rules has it."`
}

type setRuleCommand struct {
	ruleArgument
	Threshold string `help:"An amount, a share such as 70%, a multiple or hours, by the rule's kind."`
	On        bool   `help:"Turn the rule on." xor:"state"`
	Off       bool   `help:"Turn it off, which resolves its incidents." xor:"state"`
}

func (cmd *setRuleCommand) Run(session *commandSession) error {
	query := url.Values{"id": {cmd.ID}, "threshold": {cmd.Threshold}}
	if cmd.On || cmd.Off {
		query.Set("on", fmt.Sprint(cmd.On))
	}
	return session.withClient(mayCreate, func(client *apiclient.Client) error {
		return client.CopyResponse(io.Discard, http.MethodPatch, rulesPath, query, nil)
	})
}

type removeRuleCommand struct{ ruleArgument }

func (cmd *removeRuleCommand) Run(session *commandSession) error {
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		return client.CopyResponse(io.Discard, http.MethodDelete, rulesPath, url.Values{"id": {cmd.ID}}, nil)
	})
}

type listDestinationsCommand struct{ rowFlags }

func (cmd *listDestinationsCommand) Run(session *commandSession) error {
	return cmd.fetchRows(session, http.MethodGet, destinationsPath, url.Values{}, nil)
}

type destinationArgument struct {
	Name string `arg:"" help:"The destination's name."`
}

func (a destinationArgument) sendRequest(session *commandSession, method, path string) error {
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		return client.CopyResponse(io.Discard, method, path, url.Values{"name": {a.Name}}, nil)
	})
}

type addDestinationCommand struct {
	destinationArgument
	URL    string `arg:"" help:"Its URL, or - to read that from standard input and keep it out of the shell's history."`
	Format string `help:"webhook or slack. The default is slack for hooks.slack.com, and otherwise webhook." enum:"webhook,slack," default:""`
}

func (cmd *addDestinationCommand) Run(session *commandSession) error {
	if cmd.URL == "-" {
		text, err := io.ReadAll(io.LimitReader(session.stdin, 4096))
		cmd.URL = string(text)
		if err != nil {
			return err
		}
	}
	fields := url.Values{"name": {cmd.Name}, "url": {cmd.URL}, "format": {cmd.Format}}
	return session.withClient(mayCreate, func(client *apiclient.Client) error {
		var response api.Secret
		err := client.DecodeResponse(&response, http.MethodPost, destinationsPath, nil, apiclient.FormBody{
			Reader: strings.NewReader(fields.Encode()),
		})
		if response.Secret != "" {
			fmt.Fprintln(session.stdout, response.Secret)
		}
		return err
	})
}

type testDestinationCommand struct{ destinationArgument }

func (cmd *testDestinationCommand) Run(session *commandSession) error {
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		var testResult action.DestinationTest
		err := client.DecodeResponse(
			&testResult,
			http.MethodPost,
			destinationsPath+"/test",
			url.Values{"name": {cmd.Name}},
			nil,
		)
		if err != nil {
			return err
		} else if testResult.IsDelivered {
			fmt.Fprintln(session.stdout, "The test was delivered.")
		}
		return testResult.Err()
	})
}

type resumeDestinationCommand struct{ destinationArgument }

func (cmd *resumeDestinationCommand) Run(session *commandSession) error {
	return cmd.sendRequest(session, http.MethodPost, destinationsPath+"/resume")
}

type removeDestinationCommand struct{ destinationArgument }

func (cmd *removeDestinationCommand) Run(session *commandSession) error {
	return cmd.sendRequest(session, http.MethodDelete, destinationsPath)
}
