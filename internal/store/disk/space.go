package disk

import (
	"crypto/rand"
	"sync"
)

// getProbeBlock returns random bytes, so that a file system cannot compress them.
var getProbeBlock = sync.OnceValue(func() []byte {
	block := make([]byte, 1<<20)
	_, _ = rand.Read(block) // rand.Read never fails.
	return block
})

// ProbeSpace writes and deletes a file of byteCount bytes, and returns how many
// were written. Unlike statfs, that respects quotas.
func (d *Dir) ProbeSpace(byteCount int64) (writtenBytes int64, err error) {
	file, err := d.CreateTempFile()
	if err != nil {
		return 0, err
	}
	block := getProbeBlock()
	for remainingBytes := byteCount; remainingBytes > 0; remainingBytes -= int64(len(block)) {
		// FinishWriting returns the first write error.
		_, _ = file.Write(block[:min(remainingBytes, int64(len(block)))])
	}
	_, err = file.FinishWriting(true) // Some file systems report ENOSPC only on sync.
	if err == nil {
		d.RemoveBestEffort(file.writer.info.Name)
	}
	return file.writer.info.Size, err
}
