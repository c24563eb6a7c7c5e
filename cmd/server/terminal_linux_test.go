package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"
)

// runInTerminal returns what a command writes to a pseudoterminal on its standard output.
func (s testShell) runInTerminal(expectedStatus int, args ...string) string {
	s.Helper()
	controller, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	s.requireNoError(err)
	defer controller.Close()
	s.requireNoError(unix.IoctlSetPointerInt(int(controller.Fd()), unix.TIOCSPTLCK, 0))
	terminalNumber, err := unix.IoctlGetInt(int(controller.Fd()), unix.TIOCGPTN)
	s.requireNoError(err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", terminalNumber), os.O_RDWR|syscall.O_NOCTTY, 0)
	s.requireNoError(err)
	cmd := s.newCommand(args...)
	cmd.Stdout = terminal
	s.requireNoError(cmd.Start())
	s.requireNoError(terminal.Close())
	text, err := io.ReadAll(controller)
	if !errors.Is(err, syscall.EIO) { // Linux reports the end of the output as EIO.
		s.requireNoError(err)
	}
	_ = cmd.Wait() // The exit code is checked below.
	assertEqual(s, cmd.ProcessState.ExitCode(), expectedStatus)
	return strings.ReplaceAll(string(text), "\r\n", "\n") // The terminal driver writes LF as CRLF.
}

func TestTerminalOutputIsEscaped(t *testing.T) {
	shell := newShell(t)
	const controlCharacters = "\x1b\a\x7f\u009b\u202e\u2066"
	const escapedCharacters = `\u001b\u0007\u007f\u009b\u202e\u2066`
	const customer = "a" + controlCharacters + "é"
	file := shell.writeFile(
		"usage"+controlCharacters+".csv",
		csvHeader+strings.Replace(formatCSVRow(1), "acme", customer, 1),
	)
	assertEscaped := func(text string) {
		t.Helper()
		if strings.ContainsAny(text, controlCharacters) || !strings.Contains(text, escapedCharacters) {
			t.Errorf("the terminal received %q, expected %s in it", text, escapedCharacters)
		}
	}
	importOutput := shell.runInTerminal(0, "import", "--json", file)
	assertEscaped(importOutput)
	assertEqual(shell, decodeJSON[importResponse](commandOutput{
		testShell: shell,
		stdout:    importOutput,
	}).Files[0].Name, file)
	shell.runCommand(
		0,
		"import",
		shell.writeFile("prices.csv", pricesCSV),
		shell.writeFile("plans.json", `{"plans":[{"name":"p`+escapedCharacters+`","default":true,"monthly_fee":1}]}`),
	)
	assertEscaped(shell.runInTerminal(0, "allowance", customer))

	reportArgs := []string{"report", "usage", "--by", "customer", "--format"}
	pipedCSV := shell.runCommand(0, append(reportArgs, "csv")...).assertContains(customer).stdout
	expectedCSV := strings.ReplaceAll(pipedCSV, controlCharacters, escapedCharacters)
	assertEqual(shell, shell.runInTerminal(0, append(reportArgs, "csv")...), expectedCSV)
	assertEqual(shell, shell.runInTerminal(0, append(reportArgs, "csv", "-o", "/dev/stdout")...), expectedCSV)
	shell.runInTerminal(0, append(reportArgs, "csv", "-o", "report.csv")...)
	assertEqual(shell, shell.readFile("report.csv"), pipedCSV)
	assertEqual(shell, shell.runInTerminal(exitFailed, append(reportArgs, "xlsx")...), "")

	terminalJSON := shell.runInTerminal(0, append(reportArgs, "json")...)
	assertEscaped(terminalJSON)
	var terminalValue any
	shell.requireNoError(json.Unmarshal([]byte(terminalJSON), &terminalValue))
	pipeValue := decodeJSON[any](
		shell.runCommand(0, append(reportArgs, "json")...).assertContains("\x7f\u009b\u202e\u2066"),
	)
	if !reflect.DeepEqual(terminalValue, pipeValue) {
		t.Errorf("the terminal's JSON is %v, and the pipe's is %v", terminalValue, pipeValue)
	}
}

func TestTerminalWriterEscapesAcrossWrites(t *testing.T) {
	var escapedOutput strings.Builder
	terminal := &terminalWriter{out: &escapedOutput}
	_, err := io.Copy(terminal, iotest.OneByteReader(strings.NewReader("é\t\u202e\r\n\rx\x9b\n\r")))
	err = errors.Join(err, terminal.writePending(true))
	const expected = "é\t\\u202e\r\n\\u000dx\ufffd\n\\u000d"
	if err != nil || escapedOutput.String() != expected {
		t.Errorf("the output is %q with error %v, expected %q", escapedOutput.String(), err, expected)
	}
}
