package conversation

import (
	"slices"
	"time"

	"tokenmargin/analytics"
)

// idleTimeout is the inactivity after which a checkpoint treats a conversation as ended.
const idleTimeout = 7 * 24 * time.Hour

// scanCheckpoint is a compact copy of the scanner's state. Idle conversations are only aggregated; active ones keep
// their full state so that the scan can resume.
type scanCheckpoint struct {
	conversationStats
	endedIDs            []uint64 // Sorted.
	activeConversations []activeConversation
}

type activeConversation struct {
	id uint64
	conversationState
	droppedTokens []int64
}

// createCheckpoint returns the scanner's state at nowMicros. The scanner must not be used afterwards.
func (s *conversationScanner) createCheckpoint(nowMicros int64) *scanCheckpoint {
	checkpoint := &scanCheckpoint{}
	for index, id := range s.ids {
		state, droppedTokens := s.getStateAt(int32(index))
		if state.lastMicros >= nowMicros-idleTimeout.Microseconds() {
			checkpoint.activeConversations = append(checkpoint.activeConversations, activeConversation{
				id:                id,
				conversationState: *state,
				droppedTokens:     slices.Clone(droppedTokens[:len(s.policies)]),
			})
		} else {
			checkpoint.endedIDs = append(checkpoint.endedIDs, id)
			s.addToLengthBucket(state)
		}
	}
	slices.Sort(checkpoint.endedIDs)
	checkpoint.conversationStats = s.conversationStats
	return checkpoint
}

// restoreScanner returns an independent scanner and does not modify the checkpoint.
func (c *scanCheckpoint) restoreScanner(scope *analytics.Scope, policies []Policy) *conversationScanner {
	scanner := newConversationScanner(scope, policies)
	scanner.byLength = c.byLength
	scanner.byTurn = c.byTurn
	scanner.continuedCount = c.continuedCount
	for feature, group := range c.byFeature {
		scanner.byFeature[feature] = new(*group)
	}
	for i, effectsByKey := range c.effectsByPolicy {
		for key, effect := range effectsByKey {
			scanner.effectsByPolicy[i][key] = new(*effect)
		}
	}
	for i := range c.activeConversations {
		state, droppedTokens := scanner.getOrCreateState(c.activeConversations[i].id)
		*state = c.activeConversations[i].conversationState
		copy(droppedTokens, c.activeConversations[i].droppedTokens)
	}
	return scanner
}

func (c *scanCheckpoint) hasEnded(id uint64) bool {
	_, isFound := slices.BinarySearch(c.endedIDs, id)
	return isFound
}
