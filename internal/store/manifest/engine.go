package manifest

import (
	"context"
	dbsql "database/sql"
	"errors"
	"fmt"
	"sync"

	"github.com/duckdb/duckdb-go/v2"

	"tokenmargin/internal/store/disk"
	"tokenmargin/sql"
)

const commonOptions = "?autoinstall_known_extensions=false&autoload_known_extensions=false" +
	"&memory_limit=512MB&preserve_insertion_order=false"

// The main instance has no worker threads. Its queries are small or run one per core, and a caller busy-waits while a
// worker thread runs its task.
const singleThreadOption = "&threads=1"

// Engine owns the in-memory DuckDB instances of a data directory. It is safe for concurrent use.
type Engine struct {
	dir    *disk.Dir
	mainDB *dbsql.DB

	parallelMutex sync.Mutex
	// parallelDBs is keyed by temporary directory, because DuckDB cannot change that setting after it has spilled.
	parallelDBs map[string]*dbsql.DB
}

// StartEngine starts the main instance, which spills to the temporary directory of dir.
func StartEngine(dir *disk.Dir) (*Engine, error) {
	mainDB, err := startInstance(dir.GetPath(disk.TempDirectory+"/main"), singleThreadOption)
	if err != nil {
		return nil, err
	}
	return &Engine{dir: dir, mainDB: mainDB, parallelDBs: map[string]*dbsql.DB{}}, nil
}

func startInstance(spillPath, options string) (*dbsql.DB, error) {
	connector, err := duckdb.NewConnector(commonOptions+options, nil)
	if err != nil {
		return nil, fmt.Errorf("start DuckDB: %w", err)
	}
	db := dbsql.OpenDB(connector)
	db.SetMaxIdleConns(8)
	settings := "set global enable_external_file_cache = false; set global temp_directory = " + sql.QuoteString(
		spillPath,
	)
	if _, err := db.Exec(settings); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// GetMainDB returns the single-threaded instance, for queries that are small or run one per core.
func (e *Engine) GetMainDB() *dbsql.DB { return e.mainDB }

// RunInParallel is like RunWithTempDirectory, and also passes an instance that uses all cores.
func (e *Engine) RunInParallel(runRead func(db *dbsql.DB, tempDirectory string) error) error {
	return e.RunWithTempDirectory(func(tempDirectory string) error {
		db, err := e.getParallelDB(tempDirectory)
		if err != nil {
			return err
		}
		return runRead(db, tempDirectory)
	})
}

func (e *Engine) getParallelDB(tempDirectory string) (*dbsql.DB, error) {
	e.parallelMutex.Lock()
	defer e.parallelMutex.Unlock()
	if e.parallelDBs[tempDirectory] == nil {
		db, err := startInstance(e.dir.GetPath(tempDirectory+"/parallel"), "")
		if err != nil {
			return nil, err
		}
		e.parallelDBs[tempDirectory] = db
	}
	return e.parallelDBs[tempDirectory], nil
}

// RunWithTempDirectory calls runRead with the directory for its temporary files. If the disk is full, it retries with
// the overflow directory.
func (e *Engine) RunWithTempDirectory(runRead func(tempDirectory string) error) error {
	err := runRead(disk.TempDirectory)
	if !IsDiskFull(err) {
		return err
	}
	if overflowErr := e.dir.CreateOverflow(); overflowErr != nil {
		return fmt.Errorf("%w; %w", err, overflowErr)
	}
	return runRead(disk.OverflowTempDirectory)
}

// Close stops all instances. No query may be running.
func (e *Engine) Close() (err error) {
	for _, db := range e.parallelDBs {
		err = errors.Join(err, db.Close())
	}
	return errors.Join(err, e.mainDB.Close())
}

// QueryRows runs query on db and returns one value per row, filled by scanRow.
func QueryRows[T any](
	ctx context.Context,
	db *dbsql.DB,
	scanRow func(*dbsql.Rows, *T) error,
	query string,
	args ...any,
) ([]T, error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var values []T
	for rows.Next() {
		values = append(values, *new(T))
		if err := scanRow(rows, &values[len(values)-1]); err != nil {
			return nil, err
		}
	}
	return values, rows.Err()
}

// QueryColumn returns the values of a query that has one column.
func QueryColumn[T any](ctx context.Context, db *dbsql.DB, query string, args ...any) ([]T, error) {
	return QueryRows(ctx, db, func(rows *dbsql.Rows, value *T) error { return rows.Scan(value) }, query, args...)
}
