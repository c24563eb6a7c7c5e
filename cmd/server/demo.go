package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"tokenmargin/internal/app"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
	"tokenmargin/internal/webhook"
	"tokenmargin/sample-data/generator"
	"tokenmargin/web"
	"tokenmargin/web/middleware"
)

type demoCommand struct {
	Addr string `help:"The loopback address to listen on." default:"127.0.0.1:8080"`
}

func (cmd *demoCommand) Run(session *commandSession) (err error) {
	if !middleware.IsLoopback(cmd.Addr) {
		return usageError{
			error: usererror.Newf(
				"the demo has no sign-in, so it listens only on this machine; give --addr as 127.0.0.1:PORT, or use serve",
			),
		}
	}
	listener, err := listenTCP(cmd.Addr)
	if err != nil {
		return err
	}
	defer listener.Close()
	directory, err := os.MkdirTemp("", "tokenmargin-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)
	workspace, err := app.Open(session.ctx, directory, store.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, workspace.Close()) }()
	fmt.Fprintln(session.stderr, "Importing six months of a sample company…")
	lastMonth := calendar.GetDay(time.Now().UTC()).GetMonth() - 1
	company := generator.New(generator.NewDemoConfig(lastMonth))
	if err := workspace.Importer.ImportCompany(session.ctx, company); err != nil {
		return err
	}
	if err := workspace.Alerts.AddDemoAlertRule(session.ctx); err != nil {
		return err
	}
	fmt.Fprintln(session.stdout, "The demo is at", getListenerURL(listener))
	slog.SetLogLoggerLevel(slog.LevelWarn)
	return serveHTTP(session.ctx, workspace, web.Options{
		IsDemo:      true,
		AlertSender: webhook.Sender{BaseURL: getListenerURL(listener)},
	}, defaultAlertInterval, listener, nil)
}
