package main

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"tokenmargin/internal/apiclient"
	"tokenmargin/web/api"
)

type keysCommand struct {
	List   listKeysCommand  `cmd:"" default:"withargs" help:"List the keys."`
	Create createKeyCommand `cmd:"" help:"Make a key and print it, once."`
	Revoke revokeKeyCommand `cmd:"" help:"End a key."`
}

type listKeysCommand struct{ rowFlags }

func (cmd *listKeysCommand) Run(session *commandSession) error {
	return cmd.fetchRows(session, http.MethodGet, "/api/v1/keys", url.Values{}, nil)
}

type createKeyCommand struct {
	Name string `arg:"" help:"Where the key is used."`
	Role string `help:"ingest sends usage and reads nothing; allowance asks what a customer may still use; viewer reads and runs what-ifs; admin does everything." enum:"ingest,allowance,viewer,admin" default:"ingest"`
}

func (cmd *createKeyCommand) Run(session *commandSession) error {
	return session.withClient(mayCreate, func(client *apiclient.Client) error {
		var key api.Secret
		err := client.DecodeResponse(&key, http.MethodPost, "/api/v1/keys", url.Values{
			"name": {cmd.Name},
			"role": {cmd.Role},
		}, nil)
		if err == nil {
			fmt.Fprintln(session.stdout, key.Secret)
		}
		return err
	})
}

type revokeKeyCommand struct {
	Name string `arg:""`
}

func (cmd *revokeKeyCommand) Run(session *commandSession) error {
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		return client.CopyResponse(io.Discard, http.MethodDelete, "/api/v1/keys", url.Values{"name": {cmd.Name}}, nil)
	})
}

type signInCommand struct{}

func (signInCommand) Run(session *commandSession) error {
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		var link api.Secret
		err := client.DecodeResponse(&link, http.MethodPost, "/api/v1/sign-in-links", nil, nil)
		if err == nil {
			fmt.Fprintln(
				session.stdout,
				buildSignInLink(cmp.Or(client.GetPublicURL(), "http://"+defaultAddress), link.Secret),
			)
		}
		return err
	})
}

func buildSignInLink(serverURL, secret string) string { return serverURL + "/sign-in?token=" + secret }
