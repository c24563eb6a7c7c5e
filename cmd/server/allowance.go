package main

import (
	"net/http"
	"net/url"

	"tokenmargin/internal/apiclient"
)

type allowanceCommand struct {
	Customer string `arg:"" help:"The customer's id."`
	Model    string `help:"The model that the next request is for."`
	Feature  string `help:"Its feature."`
}

func (cmd *allowanceCommand) Run(session *commandSession) error {
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		return client.CopyResponse(
			session.stdout,
			http.MethodGet,
			"/api/v1/customers/"+url.PathEscape(cmd.Customer)+"/allowance",
			url.Values{"model": {cmd.Model}, "feature": {cmd.Feature}, "pretty": {""}},
			nil,
		)
	})
}
