//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// stopTimeout is how long a child process has to exit before it is killed.
const stopTimeout = 30 * time.Second

// newCommand returns a command whose process terminates when ctx is cancelled or this process dies.
func newCommand(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = stopTimeout
	cmd.Stderr = &bytes.Buffer{}
	return cmd
}

// wrapCommandError adds the arguments and stderr of cmd to a non-nil err. Call it only after the process has exited.
func wrapCommandError(cmd *exec.Cmd, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w: %.2000s", filepath.Base(cmd.Path), strings.Join(cmd.Args[1:], " "), err, cmd.Stderr)
}

func runCommand(cmd *exec.Cmd) (string, error) {
	stdout, err := cmd.Output()
	return strings.TrimSpace(string(stdout)), wrapCommandError(cmd, err)
}

// interruptProcess sends SIGINT to cmd and waits for it to exit.
func interruptProcess(cmd *exec.Cmd) error {
	_ = cmd.Process.Signal(os.Interrupt) // If the process has already exited, Wait reports its status.
	defer time.AfterFunc(stopTimeout, func() { _ = cmd.Process.Kill() }).Stop()
	return wrapCommandError(cmd, cmd.Wait())
}

// resourceCost holds the elapsed time and peak resident bytes of an operation.
type resourceCost struct {
	elapsed   time.Duration
	peakBytes int64
}

func (c resourceCost) addSequential(next resourceCost) resourceCost {
	return resourceCost{elapsed: c.elapsed + next.elapsed, peakBytes: max(c.peakBytes, next.peakBytes)}
}

func (c resourceCost) String() string {
	return unitSeconds.formatValue(c.elapsed.Seconds()) + ", " + unitMebibytes.formatValue(float64(c.peakBytes))
}

// timeProcess runs cmd to completion and returns its stdout and resource cost.
func timeProcess(cmd *exec.Cmd) (string, resourceCost, error) {
	// On Linux a child inherits its parent's peak RSS, so reset this process's peak first.
	debug.FreeOSMemory()
	if err := resetPeakMemory(os.Getpid()); err != nil {
		return "", resourceCost{}, err
	}
	start := time.Now()
	stdout, err := runCommand(cmd)
	if err != nil {
		return "", resourceCost{}, err
	}
	return stdout, resourceCost{
		elapsed:   time.Since(start),
		peakBytes: cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10,
	}, nil
}

// resetPeakMemory resets the peak RSS of process pid to its current RSS.
func resetPeakMemory(pid int) error {
	return os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0)
}

// readPeakMemory returns the peak resident bytes of the running process pid.
func readPeakMemory(pid int) (int64, error) {
	return readProcBytes(fmt.Sprintf("/proc/%d/status", pid), "VmHWM")
}

func readProcBytes(path, name string) (int64, error) {
	kilobytes, err := strconv.ParseInt(strings.TrimSuffix(readProcField(path, name), " kB"), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("reading %s in %s: %w", name, path, err)
	}
	return kilobytes << 10, nil
}

// readProcField returns the first value for name in the file at path, which has "name: value" lines.
func readProcField(path, name string) string {
	content, _ := os.ReadFile(path) // An unreadable file is treated as empty.
	for line := range strings.Lines(string(content)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return "unknown"
}
