// Package manifest manages the DuckDB query engine, and the database file whose one table holds a data
// directory's metadata as JSON values by kind and key.
package manifest

import (
	"context"
	dbsql "database/sql"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"sync"

	"tokenmargin/internal/store/disk"
)

// Manifest is the key-value table. Reads are safe for concurrent use; the caller must serialise all other methods.
type Manifest struct {
	dir *disk.Dir
	db  *dbsql.DB
	// attachMutex is write-locked while the database file is replaced, and read-locked by readers.
	attachMutex sync.RWMutex
}

// New returns the manifest of the engine's directory. It has no table until one of the Attach methods is called.
func New(engine *Engine) *Manifest { return &Manifest{dir: engine.dir, db: engine.mainDB} }

// Entry sets one value, or deletes it if Value is nil.
type Entry struct {
	Kind, Key string
	Value     any
}

// Row is one stored value in its encoded form.
type Row struct {
	Kind  string         `json:"kind"`
	Key   string         `json:"key"`
	Value jsontext.Value `json:"value"`
}

// FormatNumericKey returns a key that sorts in numeric order.
func FormatNumericKey[N uint32 | int64](number N) string { return fmt.Sprintf("%010d", number) }

// GetValue decodes the value for kind and key into value, and reports whether it exists.
func (m *Manifest) GetValue(ctx context.Context, kind, key string, value any) (bool, error) {
	m.attachMutex.RLock()
	defer m.attachMutex.RUnlock()
	var encodedValue []byte
	row := m.db.QueryRowContext(ctx, "select value from data.manifest where kind = ? and key = ?", kind, key)
	err := row.Scan(&encodedValue)
	if errors.Is(err, dbsql.ErrNoRows) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("read %s %s: %w", kind, key, err)
	}
	return true, DecodeValue(encodedValue, value)
}

// ListValues returns all values of kind, ordered by key.
func (m *Manifest) ListValues[T any](ctx context.Context, kind string) ([]T, error) {
	m.attachMutex.RLock()
	defer m.attachMutex.RUnlock()
	decodeRow := func(rows *dbsql.Rows, value *T) error {
		var encodedValue []byte
		if err := rows.Scan(&encodedValue); err != nil {
			return err
		}
		return DecodeValue(encodedValue, value)
	}
	return QueryRows(ctx, m.db, decodeRow, "select value from data.manifest where kind = ? order by key", kind)
}

// ListRows returns every row, ordered by kind and key.
func (m *Manifest) ListRows(ctx context.Context) ([]Row, error) {
	m.attachMutex.RLock()
	defer m.attachMutex.RUnlock()
	scanRow := func(rows *dbsql.Rows, row *Row) error { return rows.Scan(&row.Kind, &row.Key, (*[]byte)(&row.Value)) }
	return QueryRows(ctx, m.db, scanRow, "select kind, key, value from data.manifest order by kind, key")
}

// GetMaxNumericKey returns the largest key of a kind whose keys come from FormatNumericKey, or 0 if there is none.
func (m *Manifest) GetMaxNumericKey(ctx context.Context, kind string) (maxKey int64, err error) {
	m.attachMutex.RLock()
	defer m.attachMutex.RUnlock()
	row := m.db.QueryRowContext(ctx, "select coalesce(max(key)::bigint, 0) from data.manifest where kind = ?", kind)
	err = row.Scan(&maxKey)
	return maxKey, err
}

// CommitEntries writes entries in one transaction. It takes no context, because a commit must not be cancelled.
func (m *Manifest) CommitEntries(entries []Entry) error {
	tx, err := m.db.Begin()
	if err != nil {
		return err
	}
	if err := writeEntries(tx, entries); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

// writeEntries applies entries with at most two SQL statements.
func writeEntries(tx *dbsql.Tx, entries []Entry) error {
	const (
		deleteSQL = "delete from data.manifest where kind || '/' || key in (select unnest(?::varchar[]))"
		insertSQL = "insert into data.manifest select unnest(?::varchar[]), unnest(?::varchar[]), unnest(?::varchar[])"
	)
	var qualifiedKeys, kinds, keys, values []string
	for _, entry := range entries {
		qualifiedKeys = append(qualifiedKeys, entry.Kind+"/"+entry.Key)
		if entry.Value == nil {
			continue
		}
		encodedValue, err := EncodeValue(entry.Value)
		if err != nil {
			return err
		}
		kinds = append(kinds, entry.Kind)
		keys = append(keys, entry.Key)
		values = append(values, string(encodedValue))
	}
	if len(qualifiedKeys) == 0 {
		return nil
	}
	_, err := tx.Exec(deleteSQL, qualifiedKeys)
	if err == nil && len(keys) > 0 {
		_, err = tx.Exec(insertSQL, kinds, keys, values)
	}
	return err
}
