// Package openapi builds the OpenAPI document from the route table and the API's Go types.
package openapi

import (
	"cmp"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/registry"
	"tokenmargin/internal/auth"
	"tokenmargin/web/api"
	"tokenmargin/web/route"
)

// Document is an OpenAPI 3.1 document.
type Document struct {
	Version    string                              `json:"openapi"`
	Info       map[string]string                   `json:"info"`
	Paths      map[string]map[string]*apiOperation `json:"paths"`
	Components struct {
		Schemas  schemaRegistry               `json:"schemas"`
		Security map[string]map[string]string `json:"securitySchemes"`
	} `json:"components"`
}

type apiOperation struct {
	ID         string                `json:"operationId"`
	Summary    string                `json:"summary"`
	Security   []map[string][]string `json:"security"`
	Parameters []apiParameter        `json:"parameters,omitempty"`
	Body       *apiContent           `json:"requestBody,omitempty"`
	Responses  map[string]apiContent `json:"responses"`
}

type apiParameter struct {
	Name        string  `json:"name"`
	In          string  `json:"in"`
	Description string  `json:"description"`
	IsRequired  bool    `json:"required,omitempty"`
	Schema      *schema `json:"schema"`
}

// apiContent describes a request or response body.
type apiContent struct {
	Description string              `json:"description"`
	Content     map[string]apiMedia `json:"content,omitempty"`
}

type apiMedia struct {
	Schema *schema `json:"schema,omitempty"`
}

// AppendRoute returns routes, followed by the route that serves their OpenAPI document.
func AppendRoute(routes []route.Route) []route.Route {
	getDocument := sync.OnceValue(func() *Document { return buildDocument(routes) })
	handler := func(c echo.Context) error { return c.JSON(http.StatusOK, getDocument()) }
	// The document is built on first use, so it includes its own route.
	routes = append(routes, route.Get("/api/v1/openapi.json", auth.Viewer, route.LoadLight, handler))
	return routes
}

// buildDocument builds the document from routes and operationsByRoute.
func buildDocument(routes []route.Route) *Document {
	doc := &Document{Version: "3.1.0", Paths: map[string]map[string]*apiOperation{}, Info: map[string]string{
		"title":       "tokenmargin",
		"version":     "1",
		"description": "Margins of an LLM product, from its usage logs. Money is an unrounded decimal string, and shares are fractions. An admin key has every role.",
	}}
	doc.Components.Schemas = schemaRegistry{}
	doc.Components.Security = map[string]map[string]string{"key": {"type": "http", "scheme": "bearer"}}
	for _, endpoint := range routes {
		operation, isDocumented := operationsByRoute[endpoint.Method+" "+endpoint.Path]
		if endpoint.Path == api.ReportsPath { // Each report has its own response schema and therefore its own path.
			for _, entry := range registry.ListEntries() {
				path := strings.Replace(endpoint.Path, ":name", entry.Name, 1)
				doc.addOperation(path, endpoint, newReportOperation(operation, entry))
			}
		} else if isDocumented {
			doc.addOperation(strings.Replace(endpoint.Path, ":id", "{id}", 1), endpoint, operation)
		}
	}
	return doc
}

// newReportOperation returns base with the name, parameters and response types of entry.
func newReportOperation(base operation, entry *registry.Entry) operation {
	base.id = "report-" + entry.Name
	base.summary = "The " + entry.Name + " report"
	base.response.types = entry.ResultTypes
	base.parameters = slices.Clone(base.parameters)
	if len(entry.Groupings) > 0 {
		base.parameters = append(base.parameters, newGroupByParameter(entry.Groupings))
	}
	for _, option := range entry.Options {
		base.parameters = append(base.parameters, newQueryParameter(option.Name, option.Help))
	}
	return base
}

func (doc *Document) addOperation(path string, endpoint route.Route, operation operation) {
	documentedOperation := &apiOperation{
		ID:         operation.id,
		Summary:    operation.summary,
		Parameters: operation.parameters,
		Security:   []map[string][]string{},
	}
	if endpoint.Role != route.RolePublic {
		documentedOperation.Security = append(
			documentedOperation.Security,
			map[string][]string{"key": {string(endpoint.Role)}},
		)
	}
	if len(operation.body.types)+len(operation.body.mediaTypes) > 0 {
		documentedOperation.Body = new(doc.buildContent("", operation.body))
	}
	errorPayload := newJSONPayload[api.ErrorResponse]()
	documentedOperation.Responses = map[string]apiContent{
		strconv.Itoa(cmp.Or(operation.status, http.StatusOK)): doc.buildContent("Done", operation.response),
		"default": doc.buildContent("A refusal or a failure. 429 and 503 have Retry-After.", errorPayload),
	}
	for status, response := range operation.otherResponses {
		documentedOperation.Responses[strconv.Itoa(status)] = doc.buildContent(http.StatusText(status), response)
	}
	if doc.Paths[path] == nil {
		doc.Paths[path] = map[string]*apiOperation{}
	}
	doc.Paths[path][strings.ToLower(endpoint.Method)] = documentedOperation
}

func (doc *Document) buildContent(description string, payload payload) apiContent {
	content := apiContent{Description: cmp.Or(description, payload.description), Content: map[string]apiMedia{}}
	for _, mediaType := range payload.mediaTypes {
		content.Content[mediaType] = apiMedia{}
	}
	var candidateSchemas []*schema
	for _, t := range payload.types {
		candidateSchemas = append(candidateSchemas, doc.Components.Schemas.getSchema(t))
	}
	if mediaType := cmp.Or(payload.typesMediaType, echo.MIMEApplicationJSON); len(candidateSchemas) == 1 {
		content.Content[mediaType] = apiMedia{Schema: candidateSchemas[0]}
	} else if len(candidateSchemas) > 1 {
		content.Content[mediaType] = apiMedia{Schema: &schema{AnyOf: candidateSchemas}}
	}
	return content
}

// payload describes a body as one of types, encoded as typesMediaType (default JSON), or as one of mediaTypes.
type payload struct {
	description    string
	types          []reflect.Type
	typesMediaType string
	mediaTypes     []string
}

func newJSONPayload[T any](otherMediaTypes ...string) payload {
	return payload{types: []reflect.Type{reflect.TypeFor[T]()}, mediaTypes: otherMediaTypes}
}
