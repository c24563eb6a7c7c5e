package report

import "testing"

// The compiler rejects duplicate keys within one map literal, but not across maps.
func TestGlossaryKeysAreUnique(t *testing.T) {
	labelByKey := map[string]string{}
	for _, section := range glossarySections {
		for key, entry := range section {
			if existingLabel, exists := labelByKey[key]; exists {
				t.Errorf("%s is defined twice: as %q and as %q", key, existingLabel, entry.label)
			}
			labelByKey[key] = entry.label
		}
	}
}
