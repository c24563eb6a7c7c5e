//go:build unix

package main

import "syscall"

// setPrivateUmask restricts new files to the owner, including files that DuckDB creates, such as its WAL.
func setPrivateUmask() { syscall.Umask(0o077) }
