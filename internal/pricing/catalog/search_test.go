package catalog

import "testing"

func TestSuggestModelsRanksMostSimilarNameFirst(t *testing.T) {
	priceCatalog := New(Overrides{})
	for name, expected := range map[string]string{
		"gpt4o-mini-prod":     "gpt-4o-mini",
		"my-gemini-2.5-flash": "gemini-2.5-flash",
	} {
		if suggestions := priceCatalog.SuggestModels(name); len(suggestions) == 0 || suggestions[0].Model != expected {
			t.Errorf("SuggestModels(%q) = %v; expected %s first", name, suggestions, expected)
		}
	}
	if suggestions := priceCatalog.SuggestModels("zzzzqqqq"); len(suggestions) > 0 {
		t.Errorf("a name without shared trigrams has the suggestions %v; expected none", suggestions)
	}
}
