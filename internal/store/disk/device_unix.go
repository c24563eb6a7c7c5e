//go:build unix

package disk

import "syscall"

// isSameFileSystem is false if either path cannot be read.
func isSameFileSystem(firstPath, secondPath string) bool {
	var firstStat, secondStat syscall.Stat_t
	return syscall.Stat(firstPath, &firstStat) == nil && syscall.Stat(secondPath, &secondStat) == nil &&
		firstStat.Dev == secondStat.Dev
}
