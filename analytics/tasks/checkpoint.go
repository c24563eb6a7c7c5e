package tasks

import (
	"maps"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/internal/calendar"
)

// scanCheckpoint is a compact copy of a taskScanner's state. Idle tasks are only aggregated; active ones keep their
// full state so that the scan can resume.
type scanCheckpoint struct {
	endedGroups   groupList
	endedIDs      []uint64 // Sorted.
	activeScanner taskScanner
}

// createCheckpoint treats tasks whose last call is before idleCutoffDay as ended. The scanner must not be used
// afterwards.
func (s *taskScanner) createCheckpoint(idleCutoffDay calendar.Day) *scanCheckpoint {
	checkpoint := &scanCheckpoint{activeScanner: *newTaskScanner(nil, s.splitDay)}
	activeScanner := &checkpoint.activeScanner
	activeScanner.labelSets = s.labelSets
	activeScanner.indexByLabels = s.indexByLabels
	// Iterate in task order so that the floating-point sums of squares are deterministic.
	ids := make([]uint64, len(s.tasks))
	for id, i := range s.indexByID {
		ids[i] = id
	}
	for i, state := range s.tasks {
		if state.lastDay < idleCutoffDay {
			checkpoint.endedIDs = append(checkpoint.endedIDs, ids[i])
			continue
		}
		s.tasks[i].flags &^= flagInScope
		if state.extrasIndex != 0 {
			activeScanner.extras = append(activeScanner.extras, s.extras[state.extrasIndex])
			state.extrasIndex = int32(len(activeScanner.extras) - 1)
		}
		activeScanner.indexByID[ids[i]], activeScanner.tasks = int32(len(activeScanner.tasks)), append(
			activeScanner.tasks,
			state,
		)
	}
	slices.Sort(checkpoint.endedIDs)
	checkpoint.endedGroups = s.buildGroups()
	return checkpoint
}

// restoreScanner returns an independent scanner and does not modify the checkpoint.
func (c *scanCheckpoint) restoreScanner(scope *analytics.Scope) *taskScanner {
	source := &c.activeScanner
	return &taskScanner{
		scope:     scope,
		splitDay:  source.splitDay,
		tasks:     slices.Clone(source.tasks),
		extras:    slices.Clone(source.extras),
		indexByID: maps.Clone(source.indexByID),
		labelSets: slices.Clone(source.labelSets), indexByLabels: maps.Clone(source.indexByLabels),
	}
}

func (c *scanCheckpoint) hasEnded(id uint64) bool {
	_, isFound := slices.BinarySearch(c.endedIDs, id)
	return isFound
}
