package usage

import (
	"encoding/binary"
	"testing"

	"github.com/zeebo/xxh3"
)

// Data directories store fingerprints, so a version that computed different ones would double-count stored requests.
func TestFingerprintsMatchStorageFormat1(t *testing.T) {
	var record Record
	record.Reset()
	record.SetInt(OutputTokens, 7)
	record.SetInt(Timestamp, 9)
	record.SetText(Model, "m")
	record.SetText(CustomerID, "c")
	computeHash := func(values string, names ...string) xxh3.Uint128 {
		var namesHash uint64
		for _, name := range names {
			namesHash ^= xxh3.HashString(name)
		}
		return xxh3.Hash128(binary.LittleEndian.AppendUint64([]byte(values), namesHash))
	}
	for id, expected := range map[string]xxh3.Uint128{
		"":                 computeHash("\x01\x07\x09\x01c\x01m", "requests", "output_tokens", "timestamp", "customer_id", "model"),
		"42":               computeHash("\x09\x0242", "timestamp", "id"),
		"0123456789abcdef": xxh3.HashString128("0123456789abcdef"),
	} {
		record.SetText(ID, id)
		if record.ComputeFingerprint().IdentityHash != expected {
			t.Errorf("the identity with the id %q has changed", id)
		}
	}
}
