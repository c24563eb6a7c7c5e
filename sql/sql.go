// Package sql holds the DuckDB and Trino queries, one per file.
//
// The files are templates so that they can omit columns that the data lacks. Queries over requests read the relation
// named requests.
package sql

import (
	"embed"
	"strings"
	"text/template"
)

//go:embed *.sql
var queryFiles embed.FS

var queryTemplates = template.Must(template.New("").Funcs(template.FuncMap{
	"quote": QuoteString,
	"file":  quoteFilePath,
}).ParseFS(queryFiles, "*.sql"))

// RenderQuery executes the template name.sql with data. It panics on a template error.
func RenderQuery(name string, data any) string {
	var text strings.Builder
	if err := queryTemplates.ExecuteTemplate(&text, name+".sql", data); err != nil {
		panic(err)
	}
	return text.String()
}

// QuoteString returns text as an SQL string literal, for statements in which DuckDB accepts no parameters.
func QuoteString(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

var wildcardEscaper = strings.NewReplacer("*", "[*]", "[", "[[]")

// quoteFilePath quotes path and escapes its wildcards, because DuckDB treats every path as a glob.
func quoteFilePath(path string) string { return QuoteString(wildcardEscaper.Replace(path)) }
