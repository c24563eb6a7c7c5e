// Package integration contains only tests. They import files through app.Workspace and compare the output of reports
// and scenarios with hand-calculated values or a naive reference implementation.
package integration
