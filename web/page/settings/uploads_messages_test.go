package settings

import "testing"

func TestUploadMessagesUseFormLabels(t *testing.T) {
	for message, expected := range map[string]string{
		"token counts are missing: try --map 'input_tokens=In (a)' --map output_tokens=Out": "token counts are missing: choose their columns below",
		"give --date-order dmy or --date-order mdy":                                         "give “Date order: dmy” or “Date order: mdy”",
		"give --input-includes-cache=true or --input-includes-cache=false":                  "give “Input includes the cache: Yes” or “No”",
		"name its column with --map model=COLUMN, or give --set model=NAME":                 "name its column under “Columns and options”, or give “model, if missing: NAME”",
	} {
		if actual := replaceFlagsWithFormLabels(message); actual != expected {
			t.Errorf("actual %q, expected %q", actual, expected)
		}
	}
}
