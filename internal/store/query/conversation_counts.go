package query

import (
	"context"
	dbsql "database/sql"
	"encoding/json/jsontext"
	"encoding/json/v2"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/usage"
	"tokenmargin/sql"
)

// ConversationTaskQuery selects the payers and requests for CountConversationsAndTasks.
type ConversationTaskQuery struct {
	TimeZone string
	// FeatureSourcePairs, if not nil, restricts the query to these pairs of feature and source.
	FeatureSourcePairs map[[2]string]bool

	customerIDs, userIDs, teamIDs, apiKeyIDs []string
	ownerIndexes                             []int32
}

// AddPayer includes a payer, and must be called at most once for each. Payers with the same ownerIndex share
// conversation and task ids.
func (c *ConversationTaskQuery) AddPayer(payer Payer, ownerIndex int32) {
	c.customerIDs = append(c.customerIDs, payer.CustomerID)
	c.userIDs = append(c.userIDs, payer.UserID)
	c.teamIDs = append(c.teamIDs, payer.TeamID)
	c.apiKeyIDs = append(c.apiKeyIDs, payer.APIKeyID)
	c.ownerIndexes = append(c.ownerIndexes, ownerIndex)
}

// encodeParameters returns the parameters of sql/count_conversations_and_tasks.sql. They are JSON, because the driver binds lists one
// element at a time.
func (c *ConversationTaskQuery) encodeParameters() []any {
	parameters := []any{c.customerIDs, c.userIDs, c.teamIDs, c.apiKeyIDs, c.ownerIndexes}
	if c.FeatureSourcePairs != nil {
		var features, sources []string
		for pair := range c.FeatureSourcePairs {
			features = append(features, pair[0])
			sources = append(sources, pair[1])
		}
		parameters = append(parameters, features, sources)
	}
	for i, parameter := range parameters {
		encodedValue, _ := json.Marshal(parameter, jsontext.AllowInvalidUTF8(true)) // It cannot fail with this option.
		parameters[i] = string(encodedValue)
	}
	return parameters
}

// ConversationTaskCount holds the conversations started and tasks passed for one owner and day.
type ConversationTaskCount struct {
	OwnerIndex                   int32
	Day                          calendar.Day
	ConversationCount, TaskCount int64
}

// CountConversationsAndTasks scans all requests, because distinct counts are not additive across files.
func (r *Reader) CountConversationsAndTasks(
	ctx context.Context,
	countQuery *ConversationTaskQuery,
) ([]ConversationTaskCount, error) {
	segments, release, err := r.PinFlushedSegments(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	requests, err := r.BuildRelation(segments, usage.PublicFields)
	if err != nil || len(segments) == 0 || len(countQuery.ownerIndexes) == 0 {
		return nil, err
	}
	queryText := sql.RenderQuery("count_conversations_and_tasks", struct {
		Requests               RequestRelation
		TimeZone               string
		HasFeatureSourceFilter bool
	}{
		Requests:               requests,
		TimeZone:               countQuery.TimeZone,
		HasFeatureSourceFilter: countQuery.FeatureSourcePairs != nil,
	})
	scanCount := func(rows *dbsql.Rows, count *ConversationTaskCount) error {
		return rows.Scan(&count.OwnerIndex, &count.Day, &count.ConversationCount, &count.TaskCount)
	}
	var counts []ConversationTaskCount
	err = r.engine.RunInParallel(func(db *dbsql.DB, _ string) (err error) {
		counts, err = manifest.QueryRows(ctx, db, scanCount, queryText, countQuery.encodeParameters()...)
		return err
	})
	return counts, err
}
