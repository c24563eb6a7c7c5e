//go:build linux

package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const chdbPackage = "chdb@3.4.0"

//go:embed clickhouse.cjs
var clickHouseScript []byte

// clickHouseEngine is a client of ClickHouse embedded in a Node process.
type clickHouseEngine struct {
	statementEncoder *json.Encoder
	responseDecoder  *json.Decoder
}

func (b *benchmarkRunner) installClickHouse(ctx context.Context) (scriptPath string, err error) {
	directory := b.joinPath("peers", "clickhouse")
	err = ensureCached(directory, chdbPackage, func() error {
		_, err := runCommand(
			newCommand(
				ctx,
				"npm",
				"install",
				"--prefix",
				directory,
				"--no-audit",
				"--no-fund",
				"--ignore-scripts",
				chdbPackage,
			),
		)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("installing ClickHouse, which needs Node and npm (or give --no-peers): %w", err)
	}
	scriptPath = filepath.Join(directory, "clickhouse.cjs")
	return scriptPath, os.WriteFile(scriptPath, clickHouseScript, 0o644)
}

// withClickHouse runs ClickHouse on directory until callback returns.
func (b *benchmarkRunner) withClickHouse(
	ctx context.Context,
	directory string,
	callback func(*clickHouseEngine) error,
) (err error) {
	scriptPath, err := b.installClickHouse(ctx)
	if err != nil {
		return err
	}
	cmd := newCommand(ctx, "node", scriptPath, directory)
	cmd.Cancel = func() error { return cmd.Process.Kill() } // Node does not handle signals during a statement.
	stdin, stdinErr := cmd.StdinPipe()
	stdout, stdoutErr := cmd.StdoutPipe()
	if err := errors.Join(stdinErr, stdoutErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stdin.Close(), wrapCommandError(cmd, cmd.Wait())) }()
	engine := &clickHouseEngine{statementEncoder: json.NewEncoder(stdin), responseDecoder: json.NewDecoder(stdout)}
	var versionRow struct{ Version string }
	if _, err := engine.timeQueryRow("select version() as version", &versionRow); err != nil {
		return err
	}
	b.addSetupNote("ClickHouse %s (%s), timed inside its process", versionRow.Version, chdbPackage)
	if err := engine.execStatements(clickHouseSettings); err != nil {
		return err
	}
	return callback(engine)
}

// timeQueryRow times statement and decodes its single row into destination, unless destination is nil.
func (c *clickHouseEngine) timeQueryRow(statement string, destination any) (time.Duration, error) {
	rows, elapsed, err := c.timeQueryRows(statement)
	if err != nil || destination == nil {
		return elapsed, err
	}
	return elapsed, json.Unmarshal([]byte(rows), destination)
}

// timeQueryRows times statement and returns its rows as JSON Lines.
func (c *clickHouseEngine) timeQueryRows(statement string) (string, time.Duration, error) {
	var response struct {
		Seconds     float64
		Rows, Error string
	}
	if err := errors.Join(c.statementEncoder.Encode(statement), c.responseDecoder.Decode(&response)); err != nil {
		return "", 0, fmt.Errorf("talking to ClickHouse: %w", err)
	}
	if response.Error != "" {
		return "", 0, fmt.Errorf("ClickHouse: %.600s", response.Error)
	}
	return response.Rows, time.Duration(response.Seconds * float64(time.Second)), nil
}

func (c *clickHouseEngine) execStatements(statements ...string) error {
	for _, statement := range statements {
		if _, err := c.timeQueryRow(statement, nil); err != nil {
			return err
		}
	}
	return nil
}

// quoteLiteral returns value as a ClickHouse string literal.
func quoteLiteral(value string) string {
	return "'" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value) + "'"
}
