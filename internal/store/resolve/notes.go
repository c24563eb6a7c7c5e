package resolve

import (
	"strings"

	"tokenmargin/internal/usage"
)

// resolutionNotes counts the warnings of a resolution that do not reject the input.
type resolutionNotes struct {
	conflictCount, deniedCount, partialCount int64
	conflicts                                usage.ConflictSet
}

func (n *resolutionNotes) addConflict(conflicts usage.ConflictSet) {
	n.conflictCount++
	n.conflicts |= conflicts
}

// FormatNotes returns the warnings for the user.
func (o *Outcome) FormatNotes() (messages []string) {
	if count := o.notes.conflictCount; count > 0 {
		messages = append(messages, FormatRowCount(count, "contradicts", "contradict")+
			" another record of the same request ("+strings.Join(o.notes.conflicts.GetNames(), ", ")+"). "+
			"The first record's values stay, unless the later one has more tokens; import a file to correct them.")
	}
	if count := o.notes.deniedCount; count > 0 {
		messages = append(messages, FormatRowCount(count, "would", "would")+
			" lower a stored request's cost or move it to another customer, which needs an admin's key. "+
			"The stored cost and customer stay.")
	}
	if count := o.notes.partialCount; count > 0 {
		messages = append(messages, FormatRowCount(count, "has", "have")+
			" fewer output tokens than the stored record of the same request, which stays. "+
			"If the stored count is wrong, undo its import or delete it first.")
	}
	return messages
}
