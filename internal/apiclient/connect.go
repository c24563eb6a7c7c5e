package apiclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/user"
	"path/filepath"
	"time"

	"github.com/cenkalti/backoff/v7"

	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/internal/store"
	"tokenmargin/web"
)

const (
	lockRetryInterval = 50 * time.Millisecond
	// silentLockAttempts is the number of failed attempts before the user is told about the wait.
	silentLockAttempts = 20
)

// Connect returns a client for dataDirectory. The caller must close it. See OpenWorkspaceOrClient for stderr.
func Connect(ctx context.Context, dataDirectory string, stderr io.Writer) (*Client, error) {
	workspace, remoteClient, err := OpenWorkspaceOrClient(ctx, dataDirectory, store.Options{}, stderr)
	if workspace == nil {
		return remoteClient, err
	}
	return newLocalClient(ctx, workspace)
}

// OpenWorkspaceOrClient returns the workspace, or a client for the server that has locked it. If another command holds
// the lock, it waits until ctx is done, and reports a long wait to stderr.
func OpenWorkspaceOrClient(
	ctx context.Context,
	dataDirectory string,
	options store.Options,
	stderr io.Writer,
) (*app.Workspace, *Client, error) {
	var remoteClient *Client
	attemptCount := 0
	openWorkspace := func() (*app.Workspace, error) {
		workspace, err := app.Open(ctx, dataDirectory, options)
		if err == nil {
			return workspace, nil
		}
		if !errors.Is(err, store.ErrLocked) {
			return nil, backoff.Permanent(err)
		}
		remoteClient = connectToServer(ctx, dataDirectory)
		if remoteClient != nil {
			return nil, nil
		}
		if attemptCount == silentLockAttempts {
			fmt.Fprintln(stderr, "Waiting for another tokenmargin command to finish with", dataDirectory)
		}
		attemptCount++
		return nil, err
	}
	workspace, err := backoff.Retry(
		ctx,
		openWorkspace,
		backoff.WithBackOff(backoff.NewConstantBackOff(lockRetryInterval)),
		backoff.WithMaxElapsedTime(0),
	)
	if retryError := backoff.AsRetryError(err); retryError != nil {
		return nil, nil, retryError.LastErr // On cancellation, store.ErrLocked explains the wait.
	}
	return workspace, remoteClient, err
}

func newLocalClient(ctx context.Context, workspace *app.Workspace) (*Client, error) {
	// Remove the stale file of a killed server, whose port may belong to another program by now.
	_ = os.Remove(filepath.Join(workspace.Store.GetRoot(), ServerInfoFile))
	authenticator, err := auth.Open(ctx, workspace.Store, workspace.Now)
	if err != nil {
		return nil, errors.Join(err, workspace.Close())
	}
	handler := web.New(workspace, web.Options{Authenticator: authenticator, TrustedAdminName: GetCommandLineUser()})
	return &Client{
		ctx:            ctx,
		serverInfo:     ServerInfo{ControlURL: "http://localhost"},
		transport:      inProcessTransport{handler: handler},
		closeWorkspace: workspace.Close,
	}, nil
}

// GetCommandLineUser returns the name to which the audit log attributes commands.
func GetCommandLineUser() string {
	if currentUser, err := user.Current(); err == nil {
		return currentUser.Username + " (command line)"
	}
	return "command line"
}

// connectToServer returns nil if no server responds for the data directory.
func connectToServer(ctx context.Context, dataDirectory string) *Client {
	client := &Client{
		ctx:            ctx,
		transport:      &http.Transport{DisableCompression: true},
		closeWorkspace: func() error { return nil },
	}
	content, err := os.ReadFile(filepath.Join(dataDirectory, ServerInfoFile))
	if err != nil {
		return nil
	}
	if err := json.Unmarshal(content, &client.serverInfo); err != nil {
		return nil
	}
	if err := client.CopyResponse(io.Discard, http.MethodGet, "/healthz", nil, nil); err != nil {
		return nil
	}
	return client
}
