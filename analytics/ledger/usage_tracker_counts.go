package ledger

import (
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/usage"
)

const conversationTaskFields = 1<<usage.ConversationID | 1<<usage.TaskID | 1<<usage.TaskPassed

// getCountRetentionStart returns the first day for which the tracker counts conversations and tasks. It depends only
// on today, so results are stable across restarts, and advances monthly, since each advance requires a full load.
func getCountRetentionStart(today calendar.Day) calendar.Day {
	return (today - maxRetainedDays).GetMonth().GetFirstDay()
}

// conversationTaskCounter counts each conversation on its first day and each task on the day it first passes. Each row
// must be added exactly once, so that it can be retracted.
type conversationTaskCounter struct {
	builder              *snapshotBuilder
	firstRetainedDay     calendar.Day
	conversations, tasks firstSeenIndex
}

// firstSeenIndex tracks the row count of each ID per day, and from that its first day.
type firstSeenIndex struct {
	dayRangeByID map[uint64]idDayRange
	// laterRowCounts holds row counts for the days after an ID's first day. Most IDs have none.
	laterRowCounts  map[idDayKey]int32
	firstSeenCounts map[accountDayKey]int32
}

// idDayRange holds an ID's first day and its row count on that day. lastDay is an upper bound on the days of its rows.
type idDayRange struct {
	firstDay, lastDay calendar.Day
	firstDayRowCount  int32
}

type idDayKey struct {
	id  uint64
	day calendar.Day
}

type accountDayKey struct {
	account *Account
	day     calendar.Day
}

func newConversationTaskCounter(builder *snapshotBuilder, from calendar.Day) *conversationTaskCounter {
	newIndex := func() firstSeenIndex {
		return firstSeenIndex{
			dayRangeByID:    map[uint64]idDayRange{},
			laterRowCounts:  map[idDayKey]int32{},
			firstSeenCounts: map[accountDayKey]int32{},
		}
	}
	return &conversationTaskCounter{
		builder:          builder,
		firstRetainedDay: from,
		conversations:    newIndex(),
		tasks:            newIndex(),
	}
}

func (f *firstSeenIndex) addRow(payer saltedPayer, hash uint64, day calendar.Day) {
	if hash == 0 {
		return
	}
	id := payer.salt.applyToHash(hash)
	dayRange, exists := f.dayRangeByID[id]
	switch {
	case !exists:
		dayRange = idDayRange{firstDay: day, lastDay: day, firstDayRowCount: 1}
		f.firstSeenCounts[accountDayKey{account: payer.account, day: day}]++
	case day == dayRange.firstDay:
		dayRange.firstDayRowCount++
	case day > dayRange.firstDay:
		f.laterRowCounts[idDayKey{id: id, day: day}]++
		dayRange.lastDay = max(dayRange.lastDay, day)
	default:
		f.laterRowCounts[idDayKey{id: id, day: dayRange.firstDay}] = dayRange.firstDayRowCount
		f.firstSeenCounts[accountDayKey{account: payer.account, day: dayRange.firstDay}]--
		f.firstSeenCounts[accountDayKey{account: payer.account, day: day}]++
		dayRange.firstDay = day
		dayRange.firstDayRowCount = 1
	}
	f.dayRangeByID[id] = dayRange
}

// removeRow retracts a row added by addRow.
func (f *firstSeenIndex) removeRow(payer saltedPayer, hash uint64, day calendar.Day) {
	id := payer.salt.applyToHash(hash)
	dayRange, exists := f.dayRangeByID[id]
	if !exists {
		return
	}
	if key := (idDayKey{id: id, day: day}); day != dayRange.firstDay {
		f.laterRowCounts[key]--
		if f.laterRowCounts[key] == 0 {
			delete(f.laterRowCounts, key)
		}
		return
	}
	dayRange.firstDayRowCount--
	if dayRange.firstDayRowCount == 0 {
		f.firstSeenCounts[accountDayKey{account: payer.account, day: day}]--
		for dayRange.firstDayRowCount == 0 && dayRange.firstDay < dayRange.lastDay {
			dayRange.firstDay++
			dayRange.firstDayRowCount = f.laterRowCounts[idDayKey{id: id, day: dayRange.firstDay}]
		}
		if dayRange.firstDayRowCount == 0 {
			delete(f.dayRangeByID, id)
			return
		}
		delete(f.laterRowCounts, idDayKey{id: id, day: dayRange.firstDay})
		f.firstSeenCounts[accountDayKey{account: payer.account, day: dayRange.firstDay}]++
	}
	f.dayRangeByID[id] = dayRange
}

// applyWALRecord adds a live record or retracts any record. Segment rollups have no IDs and are ignored.
func (c *conversationTaskCounter) applyWALRecord(bucket *query.Bucket) {
	symbols := c.builder.GetSymbols()
	if bucket.ConversationID == "" && bucket.PassedTaskID == "" || bucket.Day < c.firstRetainedDay ||
		c.builder.snapshot.Config.Costs.InternalTraffic.MatchesRequest(
			symbols.GetText(bucket.Dimensions.Feature),
			symbols.GetText(bucket.Dimensions.Source),
		) {
		return
	}
	payer := c.builder.resolveBucketAccount(bucket).newSaltedPayer(GetBucketPayer(symbols, bucket))
	applyChange := (*firstSeenIndex).addRow
	if bucket.Retracted {
		applyChange = (*firstSeenIndex).removeRow
	}
	applyChange(&c.conversations, payer, query.HashID(bucket.ConversationID), bucket.Day)
	applyChange(&c.tasks, payer, query.HashID(bucket.PassedTaskID), bucket.Day)
}

// addSegmentRow adds a row from a segment, and initializes payer if its account is nil.
func (c *conversationTaskCounter) addSegmentRow(payer *saltedPayer, request *query.Request) {
	snapshot := c.builder.snapshot
	passedTaskHash := uint64(0)
	if request.TaskPassed == 1 {
		passedTaskHash = request.TaskHash
	}
	if request.ConversationHash == 0 && passedTaskHash == 0 ||
		snapshot.Config.Costs.InternalTraffic.MatchesRequest(request.Kind.Feature, request.Kind.Source) {
		return
	}
	if payer.account == nil {
		*payer = c.builder.getOrCreateAccount(snapshot.Config.GetCustomerOfPayer(*request.Payer.Payer)).
			newSaltedPayer(*request.Payer.Payer)
	}
	c.conversations.addRow(*payer, request.ConversationHash, request.Day)
	c.tasks.addRow(*payer, passedTaskHash, request.Day)
}

func (c *conversationTaskCounter) countInRange(
	account *Account,
	from, until calendar.Day,
) (conversationCount, taskCount int32) {
	for day := from; c != nil && day < until; day++ {
		key := accountDayKey{account: account, day: day}
		conversationCount += c.conversations.firstSeenCounts[key]
		taskCount += c.tasks.firstSeenCounts[key]
	}
	return conversationCount, taskCount
}
