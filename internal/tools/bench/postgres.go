//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

const postgresPackage = "postgresql=18"

// postgresSettings make commits durable and prevent checkpoints during the measurement.
var postgresSettings = []string{
	"--fsync=on", "--synchronous_commit=on", "--shared_buffers=2GB", "--wal_buffers=64MB", "--max_wal_size=16GB",
	"--checkpoint_timeout=1h", "--autovacuum=off", "--listen_addresses=",
}

// postgresCluster is a running server that listens only on a Unix socket in its private directory.
type postgresCluster struct{ connectionURL string }

// chownToNobody transfers directory to the user nobody and returns that credential if the process is root, because
// PostgreSQL does not run as root.
func chownToNobody(directory string) (*syscall.Credential, error) {
	if err := os.Chmod(directory, 0o700); err != nil || os.Geteuid() != 0 {
		return nil, err
	}
	nobodyUser, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.Atoi(nobodyUser.Uid)
	gid, gidErr := strconv.Atoi(nobodyUser.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return nil, err
	}
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, os.Chown(directory, uid, gid)
}

// withPostgres runs a new cluster until callback returns. If shouldRunPeers is false, callback receives nil.
func (b *benchmarkRunner) withPostgres(ctx context.Context, callback func(*postgresCluster) error) (err error) {
	if !b.shouldRunPeers {
		return callback(nil)
	}
	prefix := b.joinPath("peers", "postgres")
	err = ensureCached(prefix, postgresPackage, func() error {
		_, err := runCommand(
			newCommand(
				ctx,
				"micromamba",
				"create",
				"--yes",
				"--quiet",
				"--prefix",
				prefix,
				"--channel",
				"conda-forge",
				postgresPackage,
			),
		)
		return err
	})
	if err != nil {
		return fmt.Errorf("installing PostgreSQL, which needs micromamba (or give --no-peers): %w", err)
	}
	directory, err := b.createScratchDirectory("postgres")
	if err != nil {
		return err
	}
	credential, err := chownToNobody(directory)
	if err != nil {
		return err
	}
	newPostgresCommand := func(name string, args ...string) *exec.Cmd {
		cmd := newCommand(
			ctx,
			b.joinPath("peers", "postgres", "bin", name),
			append([]string{"-D", directory}, args...)...)
		cmd.Dir = directory
		cmd.SysProcAttr.Credential = credential
		return cmd
	}
	if _, err := runCommand(
		newPostgresCommand("initdb", "--username=bench", "--auth=trust", "--locale=C", "--encoding=UTF8"),
	); err != nil {
		return err
	}
	cmd := newPostgresCommand("postgres", append([]string{"-k", directory, "-p", "5432"}, postgresSettings...)...)
	if err := cmd.Start(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, interruptProcess(cmd)) }()
	cluster := &postgresCluster{
		connectionURL: "postgres:///postgres?user=bench&port=5432&host=" + url.QueryEscape(directory),
	}
	conn, err := cluster.waitForConnection(ctx)
	if err != nil {
		return err
	}
	b.addSetupNote(
		"PostgreSQL %s on a Unix socket, with fsync and synchronous_commit on",
		conn.PgConn().ParameterStatus("server_version"),
	)
	if err := conn.Close(ctx); err != nil {
		return err
	}
	return callback(cluster)
}

func (p *postgresCluster) waitForConnection(ctx context.Context) (conn *pgx.Conn, err error) {
	for range 300 {
		conn, err = pgx.Connect(ctx, p.connectionURL)
		if err == nil || sleepWithContext(ctx, 100*time.Millisecond) != nil {
			break
		}
	}
	return conn, err
}

const (
	createTableSQL = `drop table if exists requests; create table requests (
		id text primary key, timestamp timestamptz not null, customer_id text, user_id text,
		provider text, model text not null, service_tier text, feature text,
		uncached_input_tokens int, cache_read_tokens int, cache_write_tokens int, output_tokens int, web_searches int)`
	insertRowSQL = `insert into requests values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) on conflict do nothing`
	// insertRowsSQL uses arrays, PostgreSQL's fastest multi-row insert, because they need only one small prepared
	// statement.
	insertRowsSQL = `insert into requests select * from unnest($1::text[], $2::timestamptz[], $3::text[], $4::text[], $5::text[],
		$6::text[], $7::text[], $8::text[], $9::int[], $10::int[], $11::int[], $12::int[], $13::int[]) on conflict do nothing`
	selectTotalsSQL = `select count(*), sum(uncached_input_tokens), sum(cache_read_tokens), sum(cache_write_tokens), sum(output_tokens) from requests`
)

// measureIngestion sends the load to an empty table and verifies the table's totals.
func (p *postgresCluster) measureIngestion(
	ctx context.Context,
	load ingestLoad,
) (requestsPerSecond float64, err error) {
	conns := make([]*pgx.Conn, load.connectionCount)
	for i := range conns {
		conns[i], err = pgx.Connect(ctx, p.connectionURL)
		if err != nil {
			return 0, err
		}
		defer conns[i].Close(ctx)
	}
	if _, err := conns[0].Exec(ctx, createTableSQL); err != nil {
		return 0, err
	}
	requestsPerSecond, sentTotals, err := load.sendRequests(ctx, func(connectionIndex int, batch requestBatch) error {
		return insertBatch(ctx, conns[connectionIndex], batch)
	})
	if err != nil {
		return 0, err
	}
	var actual usageTotals
	if err := conns[0].QueryRow(ctx, selectTotalsSQL).
		Scan(&actual.RequestCount, &actual.UncachedInputTokens, &actual.CacheReadTokens, &actual.CacheWriteTokens, &actual.OutputTokens); err != nil {
		return 0, err
	}
	// Flush pending writes so that they do not affect the next tokenmargin run.
	_, err = conns[0].Exec(ctx, "drop table requests; checkpoint")
	return requestsPerSecond, errors.Join(err, verifyEqual("PostgreSQL's totals", actual, sentTotals))
}

func insertBatch(ctx context.Context, conn *pgx.Conn, batch requestBatch) error {
	if template := batch.templates[0]; len(batch.ids) == 1 {
		_, err := conn.Exec(
			ctx,
			insertRowSQL,
			batch.ids[0],
			template.Timestamp,
			template.CustomerID,
			template.UserID,
			template.Provider,
			template.Model,
			template.ServiceTier,
			template.Feature,
			template.UncachedInputTokens,
			template.CacheReadTokens,
			template.CacheWriteTokens,
			template.OutputTokens,
			template.WebSearchCount,
		)
		return err
	}
	_, err := conn.Exec(ctx, insertRowsSQL, batch.ids,
		collectColumn(batch, func(template *requestTemplate) time.Time { return template.Timestamp }),
		collectColumn(batch, func(template *requestTemplate) string { return template.CustomerID }),
		collectColumn(batch, func(template *requestTemplate) string { return template.UserID }),
		collectColumn(batch, func(template *requestTemplate) string { return template.Provider }),
		collectColumn(batch, func(template *requestTemplate) string { return template.Model }),
		collectColumn(batch, func(template *requestTemplate) string { return template.ServiceTier }),
		collectColumn(batch, func(template *requestTemplate) string { return template.Feature }),
		collectColumn(batch, func(template *requestTemplate) int32 { return template.UncachedInputTokens }),
		collectColumn(batch, func(template *requestTemplate) int32 { return template.CacheReadTokens }),
		collectColumn(batch, func(template *requestTemplate) int32 { return template.CacheWriteTokens }),
		collectColumn(batch, func(template *requestTemplate) int32 { return template.OutputTokens }),
		collectColumn(batch, func(template *requestTemplate) int32 { return template.WebSearchCount }))
	return err
}

func collectColumn[T any](batch requestBatch, getField func(*requestTemplate) T) []T {
	values := make([]T, len(batch.templates))
	for i, template := range batch.templates {
		values[i] = getField(template)
	}
	return values
}
