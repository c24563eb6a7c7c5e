package integration

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/usage"
)

const (
	conversationTaskPlans = `plans:
  - {name: chats, default: true, limit: {meter: conversations, at: 2}, usage: [{meter: conversations, price: 1}, {meter: tasks, price: 10}]}
`
	customerLinksCSV = "customer_id,alias,user_id\nacme,,u1\nacme,,u2\nbolt,b-log,\nstaff,,s1\nstaff,,s2\n"
)

// formatPassedTaskRequest returns a $1 request with task_passed=true that uses id as both conversation_id and task_id.
func formatPassedTaskRequest(day, customer, id string, extraFields ...string) string {
	return formatRequestWithCost(
		day,
		customer,
		1,
		append(extraFields, fmt.Sprintf(`"conversation_id":%q,"task_id":%[1]q,"task_passed":true`, id))...)
}

// assertConversationTaskCounts checks the allowance usage and May revenue of customer under conversationTaskPlans.
func (f *workspaceFixture) assertConversationTaskCounts(customer string, conversationCount, taskCount int) {
	f.t.Helper()
	f.getAllowance(midMayTimestamp, customer).
		assertFields(fmt.Sprintf("limit.used=%d allowances.1.used=%d", conversationCount, taskCount))
	revenue := newRat(0)
	for _, row := range f.runReport("customers?from=2026-05-01&to=2026-05-31").findElements("rows", "customer_id", customer) {
		revenue = row.getPath("revenue").getNumber()
	}
	if expected := newRat(conversationCount + 10*taskCount); revenue.Cmp(expected) != 0 {
		f.t.Errorf("%s pays %s, expected %s", customer, revenue.RatString(), expected.RatString())
	}
}

func TestConversationAndTaskCountOnceAcrossLinkedIDs(t *testing.T) {
	lines := formatPassedTaskRequest("2026-05-02", "", "1", `"user_id":"u1"`) + formatPassedTaskRequest(
		"2026-05-03",
		"",
		"1",
		`"user_id":"u2"`,
	) + formatPassedTaskRequest("2026-05-04", "acme", "1") +
		formatPassedTaskRequest("2026-05-02", "bolt", "1") + formatPassedTaskRequest("2026-05-03", "b-log", "1") +
		formatPassedTaskRequest("2026-05-02", "", "1", `"user_id":"solo","api_key_id":"k1"`) + formatPassedTaskRequest(
		"2026-05-03",
		"",
		"1",
		`"user_id":"solo","api_key_id":"k2"`,
	)
	for _, ingestMode := range []string{"live", "file", "linked later"} {
		t.Run(ingestMode, func(t *testing.T) {
			fixture := newFixture(t, conversationTaskPlans, "")
			if ingestMode != "linked later" {
				fixture.importFile("customers.csv", customerLinksCSV)
			}
			fixture.assertConversationTaskCounts("acme", 0, 0)
			if ingestMode == "live" {
				fixture.sendUsage(lines)
			} else {
				fixture.importCorrection(lines)
			}
			if ingestMode == "linked later" {
				// One each for u1, u2, acme, bolt, b-log and solo.
				fixture.runReport("conversations").getSummary().assertFields("conversations=6")
				fixture.importFile("customers.csv", customerLinksCSV)
			}
			for _, customer := range []string{"acme", "bolt", "solo"} {
				fixture.assertConversationTaskCounts(customer, 1, 1)
				fixture.getAllowance(midMayTimestamp, customer).assertFields("action=allow")
			}
			fixture.runReport("conversations").getSummary().assertFields("conversations=3")
			fixture.runReport("tasks").getSummary().assertFields("tasks=3")
		})
	}
}

func TestUnattributedConversationsAreDistinctPerPayer(t *testing.T) {
	fixture := newFixture(
		t,
		conversationTaskPlans,
		"",
		formatPassedTaskRequest("2026-05-02", "", "1", `"api_key_id":"k1"`),
		formatPassedTaskRequest("2026-05-03", "", "1", `"api_key_id":"k1"`),
		formatPassedTaskRequest("2026-05-02", "", "1", `"api_key_id":"k2"`),
		formatPassedTaskRequest("2026-05-02", "", "1", `"user_id":"s1"`),
		formatPassedTaskRequest("2026-05-02", "", "1", `"user_id":"s2"`),
		formatPassedTaskRequest("2026-05-02", "", "1", `"user_id":"u1","feature":"evals"`),
		formatPassedTaskRequest("2026-05-02", "", "1", `"user_id":"u2","feature":"evals"`),
	)
	fixture.importFile("customers.csv", customerLinksCSV)
	fixture.importFile("costs.yaml", "internal: {customers: [staff], features: [evals]}")
	fixture.requireNoError(fixture.Ledger.ReadSnapshot(t.Context(), func(snapshot *ledger.Snapshot) error {
		seenConversations := map[uint64]bool{}
		seenTasks := map[uint64]bool{}
		err := snapshot.ScanRequests(
			t.Context(),
			snapshot.FirstDay,
			snapshot.LastDay+1,
			1<<usage.ConversationID|1<<usage.TaskID,
			func(request *ledger.Request) {
				seenConversations[request.ConversationHash] = true
				seenTasks[request.TaskHash] = true
			},
		)
		if len(seenConversations) != 6 || len(seenTasks) != 6 {
			t.Errorf(
				"%d conversations and %d tasks, expected one each of k1, k2, s1, s2, u1 and u2",
				len(seenConversations),
				len(seenTasks),
			)
		}
		if entry := snapshot.Accounts[0].RestatedEntries[0]; entry.ConversationCount != 2 || entry.TaskCount != 2 {
			t.Errorf(
				"no customer has %d conversations and %d tasks, expected one each of k1 and k2",
				entry.ConversationCount,
				entry.TaskCount,
			)
		}
		return err
	}))
}

func TestInternalRequestsAreExcludedFromConversationAndTaskCounts(t *testing.T) {
	fixture := newFixture(t, conversationTaskPlans, "")
	fixture.importFile("costs.yaml", "internal: {features: [Evals]}")
	fixture.sendUsage(
		formatPassedTaskRequest("2026-04-30", "acme", "1", `"feature":"evals"`) + formatPassedTaskRequest(
			"2026-05-02",
			"acme",
			"2",
			`"feature":"evals"`,
		),
	)
	fixture.assertConversationTaskCounts("acme", 0, 0)
	fixture.sendUsage(
		formatPassedTaskRequest("2026-05-03", "acme", "1") + formatPassedTaskRequest(
			"2026-05-03",
			"acme",
			"3",
			`"feature":"chat"`,
		),
	)
	fixture.assertConversationTaskCounts("acme", 2, 2)
	fixture.sendUsage(formatPassedTaskRequest("2026-05-03", "acme", "4", `"feature":"evals"`))
	fixture.assertConversationTaskCounts("acme", 2, 2)
}

func TestConversationAndTaskCountsSupportSpecialCharactersInIDs(t *testing.T) {
	fixture := newFixture(t, conversationTaskPlans, "")
	for _, id := range []string{`o'neil "x"`, "[a, b]", "名前", "a\x00b"} {
		quotedID, err := json.Marshal(id)
		fixture.requireNoError(err)
		fixture.sendUsage(
			strings.Replace(formatPassedTaskRequest("2026-05-02", "who", "1"), `"who"`, string(quotedID), 1),
		)
	}
	fixture.runReport("plans").getSummary().assertFields("revenue=44") // Four customers, at $1 + $10.
}

// formatRequestVersion returns a record whose response ID is derived from requestNumber, so records with equal
// requestNumber are versions of one request.
func formatRequestVersion(requestNumber int, outputTokens int64, day, customer string, extraFields ...string) string {
	return formatRequest(
		day,
		customer,
		"dime",
		1,
		outputTokens,
		append(extraFields, fmt.Sprintf(`"id":"msg_request-%016d"`, requestNumber))...)
}

func TestConversationAndTaskAllowancesReflectReplacedRecords(t *testing.T) {
	const firstTaskFields, secondTaskFields, failedTaskFields = `"conversation_id":"1","task_id":"1","task_passed":true`, `"conversation_id":"2","task_id":"2","task_passed":true`, `"conversation_id":"1","task_id":"1","task_passed":false`
	const aprilDate, mayDate = "2026-04-20", "2026-05-02"
	testCases := []struct {
		name, initialRecords, replacementRecords string
		conversationCount, taskCount, boltCount  int
	}{
		{
			name:               "a fuller record",
			initialRecords:     formatRequestVersion(1, 1, mayDate, "acme", firstTaskFields),
			replacementRecords: formatRequestVersion(1, 2, mayDate, "acme", firstTaskFields),
			conversationCount:  1,
			taskCount:          1,
			boltCount:          0,
		},
		{
			name:               "the user's customer is named",
			initialRecords:     formatRequestVersion(1, 1, mayDate, "", firstTaskFields, `"user_id":"u1"`),
			replacementRecords: formatRequestVersion(1, 2, mayDate, "acme", firstTaskFields),
			conversationCount:  1,
			taskCount:          1,
			boltCount:          0,
		},
		{
			name:               "another customer",
			initialRecords:     formatRequestVersion(1, 1, mayDate, "acme", firstTaskFields),
			replacementRecords: formatRequestVersion(1, 2, mayDate, "bolt", firstTaskFields),
			conversationCount:  0,
			taskCount:          0,
			boltCount:          1,
		},
		{
			name: "another customer for one of two turns",
			initialRecords: formatRequestVersion(1, 1, mayDate, "acme", firstTaskFields) + formatRequestVersion(
				2,
				1,
				mayDate,
				"acme",
				firstTaskFields,
			),
			replacementRecords: formatRequestVersion(1, 2, mayDate, "bolt", firstTaskFields),
			conversationCount:  1,
			taskCount:          1,
			boltCount:          1,
		},
		{
			name:               "other ids",
			initialRecords:     formatRequestVersion(1, 1, mayDate, "acme", firstTaskFields),
			replacementRecords: formatRequestVersion(1, 2, mayDate, "acme", secondTaskFields),
			conversationCount:  1,
			taskCount:          1,
			boltCount:          0,
		},
		{
			name:               "omitted ids are kept",
			initialRecords:     formatRequestVersion(1, 1, mayDate, "acme", firstTaskFields),
			replacementRecords: formatRequestVersion(1, 2, mayDate, "acme"),
			conversationCount:  1,
			taskCount:          1,
			boltCount:          0,
		},
		{
			name:               "the task failed after all",
			initialRecords:     formatRequestVersion(1, 1, mayDate, "acme", firstTaskFields),
			replacementRecords: formatRequestVersion(1, 2, mayDate, "acme", failedTaskFields),
			conversationCount:  1,
			taskCount:          0,
			boltCount:          0,
		},
		{
			name: "the first day is taken back",
			initialRecords: formatRequestVersion(1, 1, aprilDate, "acme", firstTaskFields) + formatRequestVersion(
				2,
				1,
				mayDate,
				"acme",
				firstTaskFields,
			),
			replacementRecords: formatRequestVersion(1, 2, aprilDate, "acme", secondTaskFields),
			conversationCount:  1,
			taskCount:          1,
			boltCount:          0,
		},
		{
			name: "an old first day is taken back",
			initialRecords: formatRequestVersion(1, 1, "2026-02-01", "acme", firstTaskFields) + formatRequestVersion(
				2,
				1,
				mayDate,
				"acme",
				firstTaskFields,
			),
			replacementRecords: formatRequestVersion(1, 2, "2026-02-01", "acme", secondTaskFields),
			conversationCount:  1,
			taskCount:          1,
			boltCount:          0,
		},
		{
			name:               "an earlier day",
			initialRecords:     formatRequestVersion(1, 1, mayDate, "acme", firstTaskFields),
			replacementRecords: formatRequestVersion(1, 2, aprilDate, "acme", firstTaskFields),
			conversationCount:  0,
			taskCount:          0,
			boltCount:          0,
		},
		{
			name:               "a late request of long ago",
			initialRecords:     formatRequestVersion(1, 1, mayDate, "acme", firstTaskFields),
			replacementRecords: formatRequestVersion(2, 1, "2026-03-01", "acme", firstTaskFields),
			conversationCount:  0,
			taskCount:          0,
			boltCount:          0,
		},
		{
			name:           "two versions at once",
			initialRecords: formatRequestVersion(1, 1, mayDate, "acme", firstTaskFields),
			replacementRecords: formatRequestVersion(1, 2, mayDate, "acme", secondTaskFields) + formatRequestVersion(
				1,
				3,
				mayDate,
				"bolt",
				firstTaskFields,
			),
			conversationCount: 0,
			taskCount:         0,
			boltCount:         1,
		},
	}
	for _, ingestModes := range []string{"live live", "live file", "file live", "file file"} {
		t.Run(ingestModes, func(t *testing.T) {
			fixture := newFixture(t, conversationTaskPlans, "")
			links := "customer_id,user_id\n"
			batches := [2]string{}
			for _, testCase := range testCases { // Each test case uses distinct customer and request IDs.
				replacer := strings.NewReplacer(
					"acme",
					testCase.name+" acme",
					"bolt",
					testCase.name+" bolt",
					"u1",
					testCase.name+" u1",
					"request-",
					testCase.name,
				)
				links += replacer.Replace("acme,u1\n")
				batches = [2]string{
					batches[0] + replacer.Replace(testCase.initialRecords),
					batches[1] + replacer.Replace(testCase.replacementRecords),
				}
			}
			fixture.importFile("customers.csv", links)
			for i, lines := range batches {
				fixture.getAllowance(midMayTimestamp, "anyone")
				if strings.Fields(ingestModes)[i] == "live" {
					fixture.sendCorrection(lines)
				} else {
					fixture.importCorrection(lines)
				}
			}
			for range 2 {
				for _, testCase := range testCases {
					fixture.assertConversationTaskCounts(
						testCase.name+" acme",
						testCase.conversationCount,
						testCase.taskCount,
					)
					fixture.assertConversationTaskCounts(testCase.name+" bolt", testCase.boltCount, testCase.boltCount)
				}
				fixture.reopenWorkspace()
			}
		})
	}
}

func TestConversationAndTaskAllowancesMatchReferenceCount(t *testing.T) {
	type expectedRecord struct {
		customer, day, id string
		explicitCustomer  string // The last non-empty customer_id. A correction without customer_id preserves it.
		hasPassed         bool
	}
	payers := [][3]string{
		{"acme", "acme", "u9"},
		{"acme", "", "u1"},
		{"acme", "", "u2"},
		{"bolt", "bolt", "u1"},
		{"bolt", "b-log", "u9"},
	}
	days := []string{"2026-02-10", "2026-04-30", "2026-05-01", "2026-05-02", "2026-05-05", "2026-05-09"}
	random := rand.New(rand.NewPCG(1, 2))
	recordsByRequest := map[int]expectedRecord{}
	fixture := newFixture(t, conversationTaskPlans, "")
	fixture.importFile("customers.csv", customerLinksCSV)
	for step := range 90 {
		var lines string
		for n := range 3 {
			payer := payers[random.IntN(len(payers))]
			requestNumber := random.IntN(30)
			record := expectedRecord{
				day:       days[random.IntN(len(days))],
				id:        fmt.Sprint(random.IntN(6)),
				hasPassed: random.IntN(2) == 0,
			}
			record.explicitCustomer = recordsByRequest[requestNumber].explicitCustomer
			if payer[1] != "" {
				record.explicitCustomer = payer[0]
			}
			record.customer = cmp.Or(record.explicitCustomer, payer[0])
			recordsByRequest[requestNumber] = record
			lines += formatRequestVersion(
				requestNumber,
				int64(3*step+n),
				record.day,
				payer[1],
				fmt.Sprintf(
					`"user_id":%q,"conversation_id":%q,"task_id":%[2]q,"task_passed":%t`,
					payer[2],
					record.id,
					record.hasPassed,
				),
			)
		}
		switch random.IntN(12) {
		case 0, 1:
			fixture.importCorrection(lines)
		case 2:
			fixture.requireNoError(fixture.Store.FlushWAL(t.Context()))
			fixture.requireNoError(fixture.Store.CompactSegments(t.Context()))
			fallthrough
		default:
			fixture.sendCorrection(lines)
		}
		if step%45 == 44 {
			fixture.reopenWorkspace()
		} else if random.IntN(3) == 0 {
			continue
		}
		countStartedInMay := func(customer string, requirePassed bool) (n int) {
			firstDayByID := map[string]string{}
			for _, record := range recordsByRequest {
				if record.customer == customer && (record.hasPassed || !requirePassed) {
					firstDayByID[record.id] = min(cmp.Or(firstDayByID[record.id], record.day), record.day)
				}
			}
			for _, day := range firstDayByID {
				if day >= "2026-05-01" {
					n++
				}
			}
			return n
		}
		for _, customer := range []string{"acme", "bolt"} {
			fixture.getAllowance(midMayTimestamp, customer).
				assertFields(fmt.Sprintf("limit.used=%d allowances.1.used=%d", countStartedInMay(customer, false), countStartedInMay(customer, true)))
		}
	}
}

func TestConversationRetentionWindowIsStableAcrossRestart(t *testing.T) {
	fixture := newFixture(
		t,
		conversationTaskPlans,
		"",
		formatPassedTaskRequest("2026-02-01", "acme", "1"),
		formatPassedTaskRequest("2026-06-01", "acme", "1"),
	)
	fixture.getAllowance(midMayTimestamp, "acme")
	// The 93-day retention window starts on 28 February.
	fixture.getAllowance("2026-06-01T13:00:00Z", "acme").assertFields("limit.used=0")
	fixture.getAllowance("2026-06-02T13:00:00Z", "acme").assertFields("limit.used=1")
	fixture.reopenWorkspace()
	fixture.getAllowance("2026-06-02T13:00:00Z", "acme").assertFields("limit.used=1")
}
