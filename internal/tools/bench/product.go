//go:build linux

package main

import (
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"tokenmargin/internal/money"
)

// buildBinary compiles the tokenmargin binary with default build flags.
func (b *benchmarkRunner) buildBinary(ctx context.Context) error {
	b.binaryPath = b.joinPath("tokenmargin")
	// The benchmark runs in its own module, which lacks the server's dependencies.
	const repositoryRoot = "../../.."
	build := newCommand(ctx, "go", "build", "-C", repositoryRoot, "-o", b.binaryPath, "./cmd/server")
	if _, err := runCommand(build); err != nil {
		return err
	}
	content, err := os.ReadFile(b.binaryPath)
	if err != nil {
		return err
	}
	b.binaryHash = fmt.Sprintf("%x", sha256.Sum256(content))
	info, err := buildinfo.ReadFile(b.binaryPath)
	if err != nil {
		return err
	}
	versions := []string{"tokenmargin " + info.Main.Version, info.GoVersion}
	for _, module := range info.Deps {
		if strings.Contains(module.Path, "/duckdb-go/") {
			versions = append(versions, "duckdb-go "+module.Version)
		}
	}
	b.addSetupNote("%s", strings.Join(versions, ", "))
	return nil
}

// dataStore is a data directory and the binary that operates on it.
type dataStore struct{ binaryPath, directory string }

// importCounts holds the record counts that an import or a POST reports.
type importCounts struct{ Accepted, Duplicates, Replaced, Rejected, Skipped int64 }

type reportResponse[T any] struct{ Summary T }

type usageSummary struct {
	usageTotals
	Cost money.Amount
}

// costPercentiles holds percentiles of cost per customer-month.
type costPercentiles struct{ P50, P90, P99 money.Amount }

type customersSummary struct {
	costPercentiles
	Mean money.Amount
}

// timeCommand times one tokenmargin command and decodes its stdout into destination, unless destination is nil.
func (s dataStore) timeCommand(ctx context.Context, destination any, args ...string) (resourceCost, error) {
	stdout, cost, err := timeProcess(newCommand(ctx, s.binaryPath, append([]string{"--data", s.directory}, args...)...))
	if err != nil || destination == nil {
		return cost, err
	}
	return cost, json.Unmarshal([]byte(stdout), destination)
}

func (s dataStore) importUsage(ctx context.Context, path string, expected importCounts) (resourceCost, error) {
	var actual importCounts
	cost, err := s.timeCommand(ctx, &actual, "import", "--json", path)
	if err != nil {
		return cost, err
	}
	return cost, verifyEqual("the import's counts", actual, expected)
}

func (s dataStore) timeCustomersReport(ctx context.Context) (costPercentiles, resourceCost, error) {
	var response reportResponse[costPercentiles]
	cost, err := s.timeCommand(ctx, &response, "report", "customers", "--format", "json", "--limit", "100")
	return response.Summary, cost, err
}

// verifyTotals compares the store's totals with expected and returns the total cost.
func (s dataStore) verifyTotals(ctx context.Context, expected usageTotals) (money.Amount, error) {
	var response reportResponse[usageSummary]
	if _, err := s.timeCommand(ctx, &response, "report", "usage", "--format", "json"); err != nil {
		return money.Zero, err
	}
	return response.Summary.Cost, verifyEqual("tokenmargin's totals", response.Summary.usageTotals, expected)
}

func verifyEqual[T comparable](label string, actual, expected T) error {
	if actual != expected {
		return fmt.Errorf("%s: got %+v, want %+v", label, actual, expected)
	}
	return nil
}

func (s dataStore) importPlansAndSubscriptions(ctx context.Context, dataset *benchmarkDataset) (resourceCost, error) {
	plansPath, plansErr := dataset.ensureFile(ctx, plansFormat)
	subscriptionsPath, err := dataset.ensureFile(ctx, subscriptionsFormat)
	if err := errors.Join(plansErr, err); err != nil {
		return resourceCost{}, err
	}
	return s.timeCommand(ctx, nil, "import", plansPath, subscriptionsPath)
}

func (b *benchmarkRunner) createEmptyStore() (dataStore, error) {
	directory, err := b.createScratchDirectory("store")
	return dataStore{binaryPath: b.binaryPath, directory: directory}, err
}

// newStore returns a store with the dataset's plans and subscriptions and no usage.
func (b *benchmarkRunner) newStore(ctx context.Context, dataset *benchmarkDataset) (dataStore, error) {
	store, err := b.createEmptyStore()
	if err == nil {
		_, err = store.importPlansAndSubscriptions(ctx, dataset)
	}
	syncFileSystems()
	return store, err
}

// copyLoadedStore returns a writable copy of a cached store that contains the dataset and has served one report. The
// cached store is rebuilt when binaryHash changes.
func (b *benchmarkRunner) copyLoadedStore(ctx context.Context, dataset *benchmarkDataset) (dataStore, error) {
	cachedStorePath := filepath.Join(dataset.directory, "store")
	err := ensureCached(cachedStorePath, dataset.cacheKey+b.binaryHash, func() error {
		path, err := dataset.ensureFile(ctx, jsonLinesFormat)
		if err != nil {
			return err
		}
		result, err := b.timeImportAndReport(ctx, dataset, path)
		if err != nil {
			return err
		}
		return os.Rename(result.store.directory, cachedStorePath)
	})
	if err != nil {
		return dataStore{}, err
	}
	store, err := b.createEmptyStore()
	if err != nil {
		return store, err
	}
	defer syncFileSystems()
	return store, os.CopyFS(store.directory, os.DirFS(cachedStorePath))
}
