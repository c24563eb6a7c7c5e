//go:build !unix

package disk

// isSameFileSystem always returns false on this platform; ProbeSpace rejects a directory on the full disk instead.
func isSameFileSystem(_, _ string) bool { return false }
