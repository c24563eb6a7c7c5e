package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"golang.org/x/term"

	"tokenmargin/internal/apiclient"
	"tokenmargin/internal/usererror"
)

const usersPath = "/api/v1/users"

type usersCommand struct {
	List     listUsersCommand   `cmd:"" default:"withargs" help:"List the users."`
	Add      addUserCommand     `cmd:"" help:"Add a user. The password is asked for, or read from standard input."`
	Password setPasswordCommand `cmd:"" help:"Set a user's password, and sign them out."`
	Role     setRoleCommand     `cmd:"" help:"Set a user's role, and sign them out."`
	Remove   removeUserCommand  `cmd:"" help:"Remove a user, and sign them out."`
}

type listUsersCommand struct{ rowFlags }

func (cmd *listUsersCommand) Run(session *commandSession) error {
	return cmd.fetchRows(session, http.MethodGet, usersPath, url.Values{}, nil)
}

type addUserCommand struct {
	Name       string `arg:"" help:"A name or, for OpenID Connect, an email address."`
	Role       string `help:"viewer reads and runs what-ifs; admin does everything." enum:"viewer,admin" default:"viewer"`
	NoPassword bool   `help:"The user signs in only through OpenID Connect."`
}

func (cmd *addUserCommand) Run(session *commandSession) (err error) {
	var password string
	if !cmd.NoPassword {
		password, err = session.readPassword()
		if err != nil {
			return err
		}
	}
	return session.submitUserForm(mayCreate, http.MethodPost, url.Values{
		"name":     {cmd.Name},
		"role":     {cmd.Role},
		"password": {password},
	})
}

type setPasswordCommand struct {
	Name string `arg:""`
}

func (cmd *setPasswordCommand) Run(session *commandSession) error {
	password, err := session.readPassword()
	if err != nil {
		return err
	}
	return session.submitUserForm(mustExist, http.MethodPatch, url.Values{"name": {cmd.Name}, "password": {password}})
}

type setRoleCommand struct {
	Name string `arg:""`
	Role string `arg:"" enum:"viewer,admin" help:"viewer or admin."`
}

func (cmd *setRoleCommand) Run(session *commandSession) error {
	return session.submitUserForm(mustExist, http.MethodPatch, url.Values{"name": {cmd.Name}, "role": {cmd.Role}})
}

type removeUserCommand struct {
	Name string `arg:""`
}

func (cmd *removeUserCommand) Run(session *commandSession) error {
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		return client.CopyResponse(io.Discard, http.MethodDelete, usersPath, url.Values{"name": {cmd.Name}}, nil)
	})
}

func (s *commandSession) submitUserForm(canCreate bool, method string, userFields url.Values) error {
	return s.withClient(canCreate, func(client *apiclient.Client) error {
		return client.CopyResponse(io.Discard, method, usersPath, nil, apiclient.FormBody{
			Reader: strings.NewReader(userFields.Encode()),
		})
	})
}

// readPassword reads a password from the terminal or stdin. There is no password flag, because other users of the
// machine can read command-line arguments.
func (s *commandSession) readPassword() (password string, err error) {
	if term.IsTerminal(int(os.Stdin.Fd())) {
		password, err = s.promptForPassword()
	} else if password, err = bufio.NewReader(io.LimitReader(s.stdin, 1<<16)).ReadString('\n'); errors.Is(err, io.EOF) {
		err = nil
	}
	password = strings.TrimRight(password, "\r\n")
	if password == "" && err == nil {
		err = usageError{
			error: usererror.Newf(
				"no password was given; type one, pipe one in, or add the user with --no-password for OpenID Connect",
			),
		}
	}
	return password, err
}

func (s *commandSession) promptForPassword() (string, error) {
	fd := int(os.Stdin.Fd())
	// In raw mode, Ctrl-C ends the prompt without killing the process, so echo is restored.
	terminalState, err := term.MakeRaw(fd)
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(fd, terminalState) }()
	terminal := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{Reader: s.stdin, Writer: s.stderr}, "")
	var passwords [2]string
	for i, prompt := range []string{"Password: ", "Password again: "} {
		passwords[i], err = terminal.ReadPassword(prompt)
		if err != nil {
			return "", fmt.Errorf("no password was typed: %w", err)
		}
	}
	if passwords[0] != passwords[1] {
		return "", usererror.Newf("the two passwords differ; try again")
	}
	return passwords[0], nil
}

type signOutCommand struct{}

func (signOutCommand) Run(session *commandSession) error {
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		return client.CopyResponse(io.Discard, http.MethodDelete, "/api/v1/sessions", nil, nil)
	})
}

type auditCommand struct{ rowFlags }

func (cmd *auditCommand) Run(session *commandSession) error {
	return cmd.fetchRows(session, http.MethodGet, "/api/v1/audit", url.Values{}, nil)
}
