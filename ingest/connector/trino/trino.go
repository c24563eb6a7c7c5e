// Package trino runs the rollup query on a Trino cluster, against a table of requests. Only the aggregates are
// transferred, as usage records.
package trino

import (
	"context"
	dbsql "database/sql"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/trinodb/trino-go-client/trino"

	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// Cluster holds the address of a Trino server and the credentials for it.
type Cluster struct {
	Server                *url.URL
	User, Password, Token string
	// CAFile is the path of the trusted CA certificates. If empty, the system's are used.
	CAFile string
}

// OpenConnection returns a database handle for the cluster. Credentials are redacted from any error.
func (c *Cluster) OpenConnection() (*dbsql.DB, error) {
	server := *c.Server
	server.User = url.User(c.User)
	if c.Password != "" {
		server.User = url.UserPassword(c.User, c.Password)
	}
	queryTimeout := 24 * time.Hour
	connector, err := trino.NewConnector(&trino.Config{
		ServerURI:    server.String(),
		Source:       "tokenmargin",
		TimeZone:     "UTC",
		AccessToken:  c.Token,
		SSLCertPath:  c.CAFile,
		QueryTimeout: &queryTimeout,
	})
	if err != nil {
		return nil, c.redactError(err)
	}
	return dbsql.OpenDB(connector), nil
}

func (c *Cluster) redactError(err error) error {
	message := err.Error()
	for _, secret := range []string{c.Password, url.UserPassword("", c.Password).String()[1:], c.Token} {
		if secret != "" {
			message = strings.ReplaceAll(message, secret, "…")
		}
	}
	return usererror.Newf("Trino at %s: %s", c.Server.Host, message)
}

// SyncRequest selects one time window of one table.
type SyncRequest struct {
	ColumnMapping
	// Table is CATALOG.SCHEMA.TABLE. Where is an optional filter in Trino SQL.
	Table, Where string
	Window       snapshot.TimeWindow
	Boundaries   snapshot.RollupBoundaries
	Overlap      OverlapPolicy
}

// FetchResult summarises the aggregates that a cluster returned.
type FetchResult struct {
	AggregateCount, RequestCount int64
	// RejectedCount counts the requests with no model, or with a negative count or cost.
	RejectedCount int64
	// Columns has no record counts.
	Columns usage.ColumnReport
	// Resolution describes how SyncRequest.Overlap resolved conflicting rows, if any.
	Resolution string
}

// FetchAggregates writes the aggregate records of a time window to output as JSON Lines.
func (c *Cluster) FetchAggregates(
	ctx context.Context,
	syncRequest *SyncRequest,
	output io.Writer,
) (result FetchResult, err error) {
	db, err := c.OpenConnection()
	if err != nil {
		return result, err
	}
	defer db.Close()
	result, err = syncRequest.fetchAggregates(ctx, db, output)
	if err != nil && !usererror.IsUserError(err) {
		err = c.redactError(err)
	}
	return result, err
}

// getColumnTypes returns the column types of selectList, using a query that returns no rows.
func getColumnTypes(ctx context.Context, db *dbsql.DB, selectList, table string) (_ []*dbsql.ColumnType, err error) {
	rows, err := db.QueryContext(ctx, fmt.Sprintf("select %s from %s where false", selectList, quoteIdentifier(table)))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columnTypes, err := rows.ColumnTypes()
	for rows.Next() {
	}
	return columnTypes, errors.Join(err, rows.Err())
}

func (s *SyncRequest) fetchAggregates(
	ctx context.Context,
	db *dbsql.DB,
	output io.Writer,
) (result FetchResult, err error) {
	columns, err := getColumnTypes(ctx, db, "*", s.Table)
	if err != nil {
		return result, err
	}
	var tableColumns []tableColumn
	for _, columnType := range columns {
		tableColumns = append(tableColumns, tableColumn{
			name:     columnType.Name(),
			typeName: columnType.DatabaseTypeName(),
		})
	}
	binding, err := s.bindColumns(tableColumns)
	if err != nil {
		return result, usererror.AddLocation(s.Table, err)
	}
	result.Columns = binding.report
	columns, err = getColumnTypes(ctx, db, binding.expressions[usage.Timestamp], s.Table)
	if err != nil {
		return result, err
	}
	query, err := s.buildRollupQuery(binding, columns[0].DatabaseTypeName())
	if err != nil {
		return result, usererror.AddLocation(s.Table, err)
	}
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return result, err
	}
	defer rows.Close()
	columnNames, err := rows.Columns()
	if err != nil {
		return result, err
	}
	writer := newAggregateWriter(columnNames, output)
	for err == nil && rows.Next() {
		err = rows.Scan(writer.scanTargets...)
		if err == nil {
			err = writer.writeRecord(&result)
		}
	}
	err = errors.Join(err, rows.Err())
	if err != nil {
		return result, err
	}
	result.Resolution = writer.conflicts.describeResolved(s.Overlap)
	return result, usererror.AddLocation(s.Table, writer.conflicts.validateOutcomes())
}

// aggregateWriter writes rollup rows as usage records.
type aggregateWriter struct {
	output      io.Writer
	columnNames []string
	values      []dbsql.NullString
	scanTargets []any
	line        []byte
	conflicts   conflictsByOutcome
}

func newAggregateWriter(columnNames []string, output io.Writer) *aggregateWriter {
	writer := &aggregateWriter{
		output:      output,
		columnNames: columnNames,
		values:      make([]dbsql.NullString, len(columnNames)),
		conflicts:   conflictsByOutcome{},
	}
	for i := range writer.values {
		writer.scanTargets = append(writer.scanTargets, &writer.values[i])
	}
	return writer
}

func (w *aggregateWriter) getValue(name string) dbsql.NullString {
	if i := slices.Index(w.columnNames, name); i >= 0 {
		return w.values[i]
	}
	return dbsql.NullString{}
}

func (w *aggregateWriter) getInt(name string) int64 {
	n, _ := strconv.ParseInt(w.getValue(name).String, 10, 64) // NULL is read as 0.
	return n
}

func (w *aggregateWriter) writeRecord(result *FetchResult) error {
	requestCount := w.getInt("requests")
	if !w.getValue("model").Valid {
		result.RejectedCount += max(requestCount, 1)
		return nil
	}
	if report, isConflict := strings.CutPrefix(w.getValue("model").String, conflictPrefix); isConflict {
		w.conflicts.addConflict(report, requestCount)
		return nil
	}
	result.AggregateCount++
	result.RequestCount += requestCount
	// An aggregate's earliest timestamp and its band's minimum prompt size select the same day and rate as all of its
	// requests.
	w.line = fmt.Appendf(w.line[:0], `{"timestamp":%q,"sum_prompt_tokens":%d`,
		time.UnixMicro(w.getInt("micros")).UTC().Format(time.RFC3339Nano), w.getInt("prompt_size"))
	if requestCount == 0 { // Additional parts of responses that another aggregate counts.
		w.line = append(w.line, `,"response_part":1`...)
	}
	for i, name := range w.columnNames {
		if field, isField := usage.FindFieldByName(name); isField && w.values[i].Valid {
			jsonValue := []byte(w.values[i].String)
			if field.GetKind() == usage.KindText {
				jsonValue, _ = jsontext.AppendQuote(nil, w.values[i].String) // It replaces invalid UTF-8.
			}
			w.line = fmt.Appendf(w.line, `,%q:%s`, name, jsonValue)
		}
	}
	_, err := w.output.Write(append(w.line, "}\n"...))
	return err
}
