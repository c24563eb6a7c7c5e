package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"tokenmargin/internal/apiclient"
	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
	"tokenmargin/web"
	"tokenmargin/web/middleware"
)

const (
	defaultAddress = "127.0.0.1:8080"
	tokenVariable  = "TOKENMARGIN_TOKEN"
	// shutdownTimeout is how long in-flight requests may take to finish.
	shutdownTimeout = time.Minute
)

type serveCommand struct {
	Addr string `help:"The address to listen on." default:"127.0.0.1:8080" env:"TOKENMARGIN_ADDR"`
	networkFlags
	alertFlags
	LogFormat    string        `help:"text or json." enum:"text,json" default:"text" env:"TOKENMARGIN_LOG_FORMAT"`
	LogLevel     slog.Level    `help:"debug, info, warn or error. debug logs every request." default:"info" env:"TOKENMARGIN_LOG_LEVEL"`
	StallTimeout time.Duration `help:"How long a client may send or take nothing." default:"30s" env:"TOKENMARGIN_STALL_TIMEOUT"`
	SealRows     uint32        `help:"How many rows from the API may wait in the inbox before they become Parquet. 0 leaves it to the store." env:"TOKENMARGIN_SEAL_ROWS" placeholder:"N"`
}

func (cmd *serveCommand) configureLogging(out io.Writer) {
	options := &slog.HandlerOptions{Level: cmd.LogLevel}
	var handler slog.Handler = slog.NewTextHandler(out, options)
	if cmd.LogFormat == "json" {
		handler = slog.NewJSONHandler(out, options)
	}
	slog.SetDefault(slog.New(handler))
}

func (cmd *serveCommand) Run(session *commandSession) (err error) {
	options, err := cmd.buildOptions()
	if err != nil {
		return usageError{error: err}
	} else if options.StallTimeout = cmd.StallTimeout; cmd.StallTimeout <= 0 {
		return usageError{
			error: usererror.Newf("--stall-timeout is %s; give a time above 0, such as 30s", cmd.StallTimeout),
		}
	}
	options.AlertSender.AllowedNetworks, err = cmd.parseAlertNetworks()
	if err != nil {
		return usageError{error: err}
	}
	cmd.configureLogging(session.stderr)
	tcpListener, err := listenTCP(cmd.Addr)
	if err != nil {
		return err
	}
	defer tcpListener.Close()
	listener, address, err := cmd.wrapWithTLS(tcpListener)
	if err != nil {
		return err
	}
	storeOptions := store.Options{
		FlushRowCount:   int(cmd.SealRows),
		ShouldLogEvents: true,
	}
	workspace, existingServer, err := apiclient.OpenWorkspaceOrClient(
		session.ctx,
		session.dataDirectory,
		storeOptions,
		session.stderr,
	)
	if existingServer != nil {
		return usererror.Newf(
			"%s is already served at %s; stop that server, or give --data another directory",
			session.dataDirectory,
			existingServer.GetPublicURL(),
		)
	} else if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, workspace.Close()) }()
	options.Authenticator, err = auth.Open(session.ctx, workspace.Store, workspace.Now)
	if err != nil {
		return err
	}
	if token := os.Getenv(tokenVariable); token != "" {
		options.Authenticator.AddInMemoryAdminKey(tokenVariable, token)
	}
	controlListener, err := listenTCP("127.0.0.1:0")
	if err != nil {
		return err
	}
	defer controlListener.Close()
	info := apiclient.ServerInfo{
		ControlURL: getListenerURL(controlListener),
		Token:      rand.Text(),
		PublicURL:  cmp.Or(options.PublicURL, address),
	}
	options.Authenticator.AddInMemoryAdminKey(apiclient.GetCommandLineUser(), info.Token)
	serverInfoPath := filepath.Join(workspace.Store.GetRoot(), apiclient.ServerInfoFile)
	defer os.Remove(serverInfoPath)
	err = writeServerInfo(workspace.Store, serverInfoPath, info)
	if store.IsDiskFull(err) {
		slog.Warn(
			"commands cannot reach this server until it is restarted with free space; use the HTTP API",
			"error",
			err,
		)
	} else if err != nil {
		return err
	}

	fmt.Fprintf(session.stdout, "Serving %s at %s\n", workspace.Store.GetRoot(), address)
	if options.Authenticator.IsSignInLinkRequired() {
		secret, err := options.Authenticator.CreateSignInLink()
		switch {
		case store.IsDiskFull(err):
			slog.Warn("no sign-in link can be stored; free some disk space, then run `tokenmargin sign-in`")
		case err != nil:
			return err
		default:
			fmt.Fprintln(
				session.stdout,
				"Sign in with this link, which works once:",
				buildSignInLink(info.PublicURL, secret),
			)
		}
	}
	slog.Info("serving", "address", address, "data", workspace.Store.GetRoot(), "version", formatVersion())
	cmd.warnAboutInsecureConfig(info.PublicURL)
	options.AlertSender.BaseURL = info.PublicURL
	return serveHTTP(session.ctx, workspace, options, cmd.AlertInterval, listener, controlListener)
}

// writeServerInfo writes info to path. On a full disk it falls back to a symbolic link, because a short link needs no
// data block.
func writeServerInfo(dataStore *store.Store, path string, info apiclient.ServerInfo) error {
	content, _ := json.Marshal(info) // Marshal cannot fail for strings.
	_ = os.Remove(path)              // Remove a stale symlink from a killed server.
	writeErr := os.WriteFile(path, content, 0o600)
	if !store.IsDiskFull(writeErr) {
		return writeErr
	}
	_ = os.Remove(path) // The failed write may have created the file.
	overflowDirectory, err := dataStore.CreateOverflowDirectory()
	if err != nil {
		return errors.Join(writeErr, err)
	}
	targetPath := filepath.Join(overflowDirectory, apiclient.ServerInfoFile)
	err = os.WriteFile(targetPath, content, 0o600)
	if err != nil {
		return err
	}
	return os.Symlink(targetPath, path)
}

func (cmd *serveCommand) warnAboutInsecureConfig(publicURL string) {
	const minTokenLength = 16
	if !middleware.IsLoopback(cmd.Addr) && !strings.HasPrefix(publicURL, "https:") {
		slog.Warn(
			"keys and passwords can cross the network in the clear; give --tls-cert and --tls-key, or --public-url behind a TLS proxy",
		)
	}
	if token := os.Getenv(tokenVariable); token != "" && len(token) < minTokenLength {
		slog.Warn(tokenVariable + " is short enough to guess; use 16 random characters or more")
	}
}

func listenTCP(address string) (net.Listener, error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, usageError{
			error: usererror.Newf("--addr is %q; give a host and a port, such as %s", address, defaultAddress),
		}
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, usererror.Newf("%v; give --addr another address, such as 127.0.0.1:8081", err)
	}
	return listener, nil
}

func getListenerURL(listener net.Listener) string {
	if address, ok := listener.Addr().(*net.TCPAddr); ok && address.IP.IsUnspecified() {
		return fmt.Sprintf("http://localhost:%d", address.Port)
	}
	return "http://" + listener.Addr().String()
}

// serveHTTP serves until ctx is cancelled, then waits for in-flight requests. controlListener, if not nil, serves CLI
// commands.
func serveHTTP(
	ctx context.Context,
	workspace *app.Workspace,
	options web.Options,
	alertInterval time.Duration,
	publicListener, controlListener net.Listener,
) error {
	server := &http.Server{
		Handler: web.New(workspace, options), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		// This applies to bodies that no handler reads. A handler that reads the body extends the deadline as bytes
		// arrive.
		ReadTimeout: cmp.Or(options.StallTimeout, middleware.DefaultStallTimeout),
		BaseContext: func(listener net.Listener) context.Context {
			if listener == controlListener {
				return middleware.WithoutTimeouts(context.Background())
			}
			return context.Background()
		},
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var workerGroup sync.WaitGroup
	defer workerGroup.Wait()
	workerGroup.Go(func() { workspace.Refresher.RunRefreshLoop(ctx) })
	workerGroup.Go(func() { workspace.Alerts.RunAlertLoop(ctx, alertInterval, options.AlertSender) })
	for _, listener := range []net.Listener{publicListener, controlListener} {
		if listener != nil {
			workerGroup.Go(func() { stop(server.Serve(listener)) })
		}
	}
	<-ctx.Done()
	slog.Info("stopping once the requests in flight are answered")
	shutdownCtx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	if err := server.Shutdown(shutdownCtx); err != nil {
		return errors.Join(err, server.Close())
	}
	if networkErr, ok := errors.AsType[*net.OpError](context.Cause(ctx)); ok {
		return networkErr
	}
	return nil
}
