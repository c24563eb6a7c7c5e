package main

import (
	"tokenmargin/internal/apiclient"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

// Values for the canCreate parameter: whether a command may create the data directory.
const mustExist, mayCreate = false, true

// withClient calls runCommand with an API client for the data directory.
func (s *commandSession) withClient(canCreate bool, runCommand func(*apiclient.Client) error) error {
	if !canCreate && !store.IsDataDirectory(s.dataDirectory) {
		return usererror.Newf(
			"there is no data in %s; import a file first, or give --data the right directory",
			s.dataDirectory,
		)
	}
	client, err := apiclient.Connect(s.ctx, s.dataDirectory, s.stderr)
	if err != nil {
		return err
	}
	err = runCommand(client)
	if closeErr := client.Close(); closeErr != nil {
		// Acknowledged writes are already durable, and the next command completes the cleanup.
		printErrors(s.stderr, []string{"could not tidy the data directory: " + closeErr.Error()})
	}
	return err
}
