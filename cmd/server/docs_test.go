package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"tokenmargin/analytics/registry"
)

const repositoryRoot = "../.."

var (
	codeBlockPattern     = regexp.MustCompile("(?s)```.*?```")
	linkPattern          = regexp.MustCompile(`\]\(([^)#\s]*)(?:#([^)\s]*))?\)`)
	headingPattern       = regexp.MustCompile(`(?m)^#+ (.*)$`)
	nonAnchorCharPattern = regexp.MustCompile(`[^\pL\d _-]`)
)

// readWithoutCodeBlocks returns the Markdown file at path without its fenced code blocks.
func readWithoutCodeBlocks(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return codeBlockPattern.ReplaceAllString(string(content), "")
}

// listAnchors returns the anchors that GitHub generates for the headings in page.
func listAnchors(page string) (headingAnchors []string) {
	for _, heading := range headingPattern.FindAllStringSubmatch(page, -1) {
		headingAnchors = append(
			headingAnchors,
			strings.ReplaceAll(nonAnchorCharPattern.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"),
		)
	}
	return headingAnchors
}

func TestDocumentationLinksResolve(t *testing.T) {
	rootPages, _ := filepath.Glob(repositoryRoot + "/*.md")
	nestedPages, _ := filepath.Glob(repositoryRoot + "/*/*.md")
	guidePages, _ := filepath.Glob(repositoryRoot + "/docs/guides/*.md")
	readme := readWithoutCodeBlocks(t, repositoryRoot+"/README.md")
	for _, page := range slices.Concat(rootPages, nestedPages, guidePages) {
		name := strings.TrimPrefix(page, repositoryRoot+"/")
		if strings.HasPrefix(name, "docs/") && !strings.Contains(readme, "("+name) {
			t.Errorf("README.md has no link to %s", name)
		}
		for _, link := range linkPattern.FindAllStringSubmatch(readWithoutCodeBlocks(t, page), -1) {
			path := link[1]
			anchor := link[2]
			target := page
			if strings.Contains(path, ":") {
				continue
			} else if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which is missing", page, path)
			} else if anchor != "" && !slices.Contains(listAnchors(readWithoutCodeBlocks(t, target)), anchor) {
				t.Errorf("%s links to %s#%s, which is no title there", page, path, anchor)
			}
		}
	}
}

func TestDocumentationListsEveryReportAndCommand(t *testing.T) {
	reportsPage := readWithoutCodeBlocks(t, repositoryRoot+"/docs/reports.md")
	for _, name := range registry.ListNames() {
		if !strings.Contains(reportsPage, "| [`"+name+"`](") {
			t.Errorf("docs/reports.md has no row for %s", name)
		}
	}
	commandsPage := readWithoutCodeBlocks(t, repositoryRoot+"/docs/commands.md")
	for _, command := range kong.Must(&commandLine{}, kong.Vars{"reports": "overview"}).Model.Leaves(true) {
		if !regexp.MustCompile("`" + command.Path() + "[ `]").MatchString(commandsPage) {
			t.Errorf("docs/commands.md does not name %s", command.Path())
		}
	}
}
