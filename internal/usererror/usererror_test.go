package usererror_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"tokenmargin/internal/usererror"
)

func TestListRetainsFirst100Messages(t *testing.T) {
	for messageCount, expectedLast := range map[int]string{
		100:  "file: problem 100",
		101:  "there are more problems",
		5000: "there are more problems",
	} {
		var list, prefixedErrors usererror.List
		for i := range messageCount {
			list.AddErrorf("problem %d", i+1)
		}
		prefixedErrors.AddError(usererror.AddLocation("file", list))
		if len(prefixedErrors) != min(messageCount, 101) || prefixedErrors[99] != "file: problem 100" ||
			!strings.HasPrefix(prefixedErrors[len(prefixedErrors)-1], expectedLast) {
			t.Errorf("%d problems became %d, ending in %q", messageCount, len(prefixedErrors), prefixedErrors[99:])
		}
	}
}

func TestTruncatedMessageRetainsLocationAndFix(t *testing.T) {
	text := fmt.Sprint(usererror.Newf("line 7: fee is %q; write a number", strings.Repeat("é", 1e6)))
	if len(text) > 2048 || !utf8.ValidString(text) || !strings.HasPrefix(text, "line 7: fee is") ||
		!strings.HasSuffix(text, "; write a number") {
		t.Errorf("the problem has %d bytes: %.3000s", len(text), text)
	}
}
