package generator

import (
	"crypto/sha256"
	"fmt"
	"runtime"
	"testing"
)

// Published benchmark timings use this data, so changes to the demo must not alter it.
func TestBenchmarkDataChecksumIsStable(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("other processors round the generator's floats otherwise")
	}
	config := newSmallConfig()
	config.OmitDetails = true
	company := New(config)
	const expectedChecksum = "28cab80a2dbf8f575f2b299832d9764bab012bcf8bbd50ee9c039f8ef7dd5826"
	actual := fmt.Sprintf("%x", sha256.Sum256([]byte(captureOutput(t, company.WriteUsage))))
	if actual != expectedChecksum {
		t.Errorf("the checksum is %s, expected %s", actual, expectedChecksum)
	}
}
