// Command generate rebuilds the bundled catalog from the npm package @pydantic/genai-prices. It requires npm and
// Node.js, and must run in the catalog package's directory.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/pricing/catalog"
)

// When changing packageVersion, also update newestBundledModels in package catalog.
const packageName, packageVersion = "@pydantic/genai-prices", "0.1.13"

var publicationDay = calendar.NewDay(2026, time.October, 15)

// If no update is in progress, waitForUpdate returns the data embedded in the package.
const dumpScript = `import {waitForUpdate} from "` + packageName + `"; console.log(JSON.stringify(await waitForUpdate()))`

func main() {
	if err := generateBundle(); err != nil {
		log.Fatal(err)
	}
}

func generateBundle() error {
	directory, err := os.MkdirTemp("", "genai-prices")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)

	if _, err := runCommand(
		directory,
		"npm",
		"install",
		"--prefix",
		directory,
		"--ignore-scripts",
		"--no-audit",
		"--no-fund",
		packageName+"@"+packageVersion,
	); err != nil {
		return err
	}
	data, err := runCommand(directory, "node", "--input-type=module", "--eval", dumpScript)
	if err != nil {
		return err
	}
	models, err := catalog.ParsePublicCatalog(data, publicationDay)
	if err != nil {
		return err
	}
	bundle, err := catalog.EncodeBundle(packageName+" "+packageVersion, publicationDay, models)
	if err != nil {
		return err
	}
	licence, err := os.ReadFile(filepath.Join(directory, "node_modules", packageName, "LICENSE"))
	if err != nil {
		return err
	}
	if err := os.WriteFile("LICENSE.genai-prices", licence, 0o644); err != nil {
		return err
	}
	return os.WriteFile("bundled.tsv", bundle, 0o644)
}

func runCommand(directory, program string, args ...string) ([]byte, error) {
	cmd := exec.Command(program, args...)
	cmd.Dir = directory
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("run %s (is Node.js installed?): %w", program, err)
	}
	return output, nil
}
