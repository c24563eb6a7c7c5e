//go:build !unix

package main

// setPrivateUmask does nothing on this platform. Files inherit the permissions of their directory.
func setPrivateUmask() {}
