package main

import (
	"errors"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tokenmargin/internal/apiclient"
	"tokenmargin/internal/usererror"
)

type outputFlags struct {
	Output string `short:"o" help:"Write to this file instead of standard output." placeholder:"FILE"`
}

// resolveFormat returns explicitFormat if set, else the extension of Output if it is in allowedFormats, else "table".
func (f *outputFlags) resolveFormat(explicitFormat string, allowedFormats ...string) string {
	if explicitFormat != "" {
		return explicitFormat
	}
	extension := strings.ToLower(strings.TrimPrefix(filepath.Ext(f.Output), "."))
	if slices.Contains(allowedFormats, extension) {
		return extension
	}
	return "table"
}

// fetchToOutput sends an API request and writes the response body to Output or stdout.
func (f *outputFlags) fetchToOutput(
	session *commandSession,
	isBinary bool,
	method, path string,
	query url.Values,
	body io.Reader,
) error {
	return session.withClient(mustExist, func(client *apiclient.Client) error {
		writeContent := func(out io.Writer) error {
			_, isTerminal := out.(*terminalWriter)
			if isBinary && isTerminal {
				return usererror.Newf("this output is not text; give --output a file for it")
			}
			return client.CopyResponse(out, method, path, query, body)
		}
		if f.Output != "" && f.Output != "-" {
			return writeFileAtomically(f.Output, writeContent)
		}
		return writeContent(session.stdout)
	})
}

// writeFileAtomically writes a temporary file and renames it to path. If path is not a regular file, it writes in
// place, because a rename would replace the symlink, pipe or device.
func writeFileAtomically(path string, writeContent func(io.Writer) error) error {
	wrapWriteError := func(err error) error {
		return usererror.Newf("cannot write %s: %v; name another file", path, errors.Unwrap(err))
	}
	existingInfo, err := os.Lstat(path)
	if err == nil && !existingInfo.Mode().IsRegular() {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return wrapWriteError(err)
		}
		return errors.Join(writeEscaped(file, writeContent), file.Close())
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".tokenmargin-")
	if err != nil {
		return wrapWriteError(err)
	}
	defer os.Remove(file.Name())
	if existingInfo != nil {
		err = file.Chmod(existingInfo.Mode().Perm())
	}
	if err := errors.Join(err, writeContent(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
