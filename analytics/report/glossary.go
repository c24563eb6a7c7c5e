package report

import (
	"maps"
	"strings"
)

type glossaryEntry struct{ label, definition string }

var glossarySections = []map[string]glossaryEntry{marginGlossary, financeGlossary, costGlossary}

// glossary maps each metric's JSON key to its label and definition.
var glossary = func() map[string]glossaryEntry {
	entriesByKey := map[string]glossaryEntry{}
	for _, section := range glossarySections {
		maps.Copy(entriesByKey, section)
	}
	return entriesByKey
}()

// GetLabel returns the display label for key.
func GetLabel(key string) string {
	if entry, exists := glossary[key]; exists {
		return entry.label
	}
	return strings.ToUpper(key[:1]) + strings.ReplaceAll(key[1:], "_", " ")
}

// GetDefinition returns the definition for key, or "" if it has none.
func GetDefinition(key string) string { return glossary[key].definition }
