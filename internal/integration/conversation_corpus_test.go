package integration

import (
	"encoding/csv"
	"fmt"
	"math/big"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

type traceTurn struct {
	offset                    time.Duration
	inputTokens, outputTokens int64
}

// loadAgentTraces returns real coding-agent conversations. They are third-party data stored outside the repository;
// the test is skipped without them.
func loadAgentTraces(t *testing.T) map[string][]traceTurn {
	file, err := os.Open("../../../shared/corpus/traces/agent-requests.csv")
	if err != nil {
		t.Skip("the corpus of real traces is absent")
	}
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	turnsByConversation := map[string][]traceTurn{}
	for _, row := range rows[1:] {
		offset, _ := time.ParseDuration(row[2] + "s")
		inputTokens, _ := strconv.ParseInt(row[5], 10, 64)
		outputTokens, _ := strconv.ParseInt(row[6], 10, 64)
		turnsByConversation[row[0]+"/"+row[1]] = append(turnsByConversation[row[0]+"/"+row[1]], traceTurn{
			offset,
			inputTokens,
			outputTokens,
		})
	}
	return turnsByConversation
}

func TestConversationsMatchReferenceOnAgentTraces(t *testing.T) {
	t.Parallel()
	const compactionThreshold, summaryTokens = 40_000, 3000
	var usageLog strings.Builder
	var resentTokens, compactionCount, savedTokens int64
	for id, turns := range loadAgentTraces(t) {
		for i, turn := range turns {
			timestamp := newDate(2025, 4, 30).Add(23*time.Hour + turn.offset).Format(time.RFC3339Nano)
			usageLog.WriteString(
				formatRequest(
					timestamp,
					"a",
					"acme-large",
					turn.inputTokens,
					turn.outputTokens,
					fmt.Sprintf(`"conversation_id":%q,"id":"request-%s-%d"`, id, id, i),
				),
			)
		}
		turns = slices.DeleteFunc(turns, func(turn traceTurn) bool { return turn.inputTokens == 0 })
		slices.SortFunc(turns, func(a, b traceTurn) int {
			return slices.Compare([]int64{
				int64(a.offset),
				a.inputTokens,
				a.outputTokens,
			}, []int64{int64(b.offset), b.inputTokens, b.outputTokens})
		})
		// This reference tracks the size of the compacted prompt, whereas the implementation tracks the number of
		// dropped tokens.
		var promptTokens int64
		for i, turn := range turns {
			if i == 0 {
				promptTokens = turn.inputTokens
				continue
			}
			firstPromptTokens := turns[0].inputTokens
			previousTurn := turns[i-1]
			historyTokens := max(
				0,
				min(turn.inputTokens, previousTurn.inputTokens+previousTurn.outputTokens)-firstPromptTokens,
			)
			resentTokens += historyTokens
			retainedTokens := turn.inputTokens - historyTokens
			promptTokens = max(
				retainedTokens,
				min(turn.inputTokens, promptTokens+max(0, turn.inputTokens-previousTurn.inputTokens)),
			)
			if promptTokens-retainedTokens >= compactionThreshold {
				compactionCount++
				savedTokens -= firstPromptTokens + promptTokens - retainedTokens
				promptTokens = retainedTokens + summaryTokens
			}
			savedTokens += turn.inputTokens - promptTokens
		}
	}
	// The file has 506 sessions and 14 sub-agents.
	actual := newFixture(
		t,
		"",
		"",
		usageLog.String(),
	).runReport(fmt.Sprintf("conversations?compact_at=%d&summary_tokens=%d", compactionThreshold, summaryTokens))
	actual.getSummary().
		assertFields(fmt.Sprintf("conversations=520 requests=19551 prompt_tokens=1823179776 output_tokens=8540858 cost=5597.652198 resent_tokens=%d compactions=%d", resentTokens, compactionCount))
	actual.getPath("summary.compaction_saving").
		assertEqual(big.NewRat(3*savedTokens-15*summaryTokens*compactionCount, 1e6))
	actual.assertRowsSumToSummary(additiveConversationKeys...)
}
