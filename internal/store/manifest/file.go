package manifest

import (
	"errors"
	"fmt"
	"os"

	"tokenmargin/internal/store/disk"
	"tokenmargin/sql"
)

// FileName is the name of the database file in the data directory.
const FileName = "tokenmargin.duckdb"

// AttachFile opens the database file, creating it if necessary. DuckDB runs in memory with the file attached as
// "data", so that the file can be replaced or reopened during Parquet queries.
func (m *Manifest) AttachFile() error { return m.attachAs("data", FileName) }

func (m *Manifest) attachAs(alias, fileName string) error {
	path := m.dir.GetPath(fileName)
	if _, err := m.db.Exec("attach " + sql.QuoteString(path) + " as " + alias + " (type duckdb)"); err != nil {
		return fmt.Errorf("open %s: %w", path, err)
	}
	return os.Chmod(path, 0o600)
}

// CreateTable initialises the attached database file.
func (m *Manifest) CreateTable() error {
	_, err := m.db.Exec(sql.RenderQuery("schema", "data"))
	return err
}

// ReattachFile reopens the database file after a failed write, or in place of an in-memory copy.
func (m *Manifest) ReattachFile() error {
	m.attachMutex.Lock()
	defer m.attachMutex.Unlock()
	_ = m.detachDatabase() // After a failed write, DuckDB may return an error on detach.
	return m.AttachFile()
}

func (m *Manifest) detachDatabase() error {
	_, err := m.db.Exec("detach database if exists data")
	return err
}

// AttachMemoryCopy replaces the attached database with an in-memory copy of the file, without writing to disk.
func (m *Manifest) AttachMemoryCopy() error {
	m.attachMutex.Lock()
	defer m.attachMutex.Unlock()
	_ = m.detachDatabase() // The checkpoint may fail, which leaves the commits in DuckDB's WAL.
	path := m.dir.GetPath(FileName)
	if _, err := m.db.Exec("attach " + sql.QuoteString(path) + " as durable (type duckdb, read_only)"); err != nil {
		return fmt.Errorf("open %s: %w", path, err)
	}
	_, err := m.db.Exec("attach ':memory:' as data; copy from database durable to data")
	_, detachErr := m.db.Exec("detach durable")
	return errors.Join(err, detachErr)
}

// RewriteFile replaces the database file with a copy that lacks the rows of omittedKind. Deleted values remain in a
// DuckDB file until it is rewritten.
func (m *Manifest) RewriteFile(omittedKind string) error {
	newFile := disk.FileInfo{Name: disk.GenerateTempName()}
	if err := m.attachAs("fresh", newFile.Name); err != nil {
		return err
	}
	defer m.dir.RemoveBestEffort(newFile.Name)
	_, err := m.db.Exec(sql.RenderQuery("schema", "fresh") + sql.RenderQuery("rewrite_file", omittedKind))
	_, detachErr := m.db.Exec("detach fresh")
	if err != nil || detachErr != nil {
		return errors.Join(err, detachErr)
	}
	m.attachMutex.Lock()
	defer m.attachMutex.Unlock()
	err = m.detachDatabase()
	if err == nil {
		err = m.dir.MoveFile(&newFile, FileName)
	}
	if err == nil {
		err = m.dir.SyncDirectory(".")
	}
	return errors.Join(err, m.AttachFile())
}
