package openapi

import (
	"encoding"
	"reflect"
	"slices"
	"strings"
	"time"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

// schema is the subset of JSON Schema needed to describe encoding/json output.
type schema struct {
	Ref                  string             `json:"$ref,omitempty"`
	Type                 any                `json:"type,omitempty"` // A type name or a list of type names.
	Format               string             `json:"format,omitempty"`
	Pattern              string             `json:"pattern,omitempty"`
	Enum                 []string           `json:"enum,omitempty"`
	Description          string             `json:"description,omitempty"`
	Properties           map[string]*schema `json:"properties,omitempty"`
	Required             []string           `json:"required,omitempty"`
	AdditionalProperties *schema            `json:"additionalProperties,omitempty"`
	Items                *schema            `json:"items,omitempty"`
	AnyOf                []*schema          `json:"anyOf,omitempty"`
}

const decimalPattern = `^-?[0-9]+(\.[0-9]+)?$`

func makeNullable(typeName string) []string { return []string{typeName, "null"} }

// customSchemasByType holds the schemas of types with custom JSON marshalling.
var customSchemasByType = map[reflect.Type]schema{
	reflect.TypeFor[money.Amount]():         {Type: "string", Pattern: decimalPattern},
	reflect.TypeFor[money.Cost]():           {Type: "string", Pattern: decimalPattern},
	reflect.TypeFor[money.Optional]():       {Type: makeNullable("string"), Pattern: decimalPattern},
	reflect.TypeFor[report.Share]():         {Type: makeNullable("number")},
	reflect.TypeFor[report.Number]():        {Type: makeNullable("number")},
	reflect.TypeFor[report.OptionalCount](): {Type: makeNullable("integer")},
	reflect.TypeFor[time.Time]():            {Type: "string", Format: "date-time"},
}

// schemaRegistry holds the schemas of named structs, keyed by a component name such as pricing.Plan.
type schemaRegistry map[string]*schema

func (registry schemaRegistry) getSchema(t reflect.Type) *schema {
	if customSchema, found := customSchemasByType[t]; found {
		return &customSchema
	}
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return registry.getSchema(t.Elem())
	case kind == reflect.String || t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return &schema{Type: "string"}
	case kind == reflect.Bool:
		return &schema{Type: "boolean"}
	case kind >= reflect.Int && kind <= reflect.Uint64:
		return &schema{Type: "integer", Format: "int64"}
	case kind == reflect.Float32 || kind == reflect.Float64:
		return &schema{Type: "number"}
	case kind == reflect.Slice || kind == reflect.Array:
		return &schema{Type: makeNullable("array"), Items: registry.getSchema(t.Elem())}
	case kind == reflect.Map:
		return &schema{Type: makeNullable("object"), AdditionalProperties: registry.getSchema(t.Elem())}
	case kind != reflect.Struct:
		return &schema{}
	}
	object := &schema{Type: "object", Properties: map[string]*schema{}}
	// Inline anonymous and generic types, which have no readable name.
	if t.Name() == "" || strings.Contains(t.Name(), "[") {
		registry.addFields(object, t)
		return object
	}
	name := getComponentName(t)
	if registry[name] == nil {
		registry[name] = object
		registry.addFields(object, t)
	}
	return &schema{Ref: "#/components/schemas/" + name}
}

func (registry schemaRegistry) addFields(object *schema, t reflect.Type) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	var embeddedTypes []reflect.Type
	for field := range t.Fields() {
		tag := strings.Split(field.Tag.Get("json"), ",")
		name := tag[0]
		if name == "" && field.Anonymous {
			embeddedTypes = append(embeddedTypes, field.Type)
			continue
		} else if name == "" {
			name = field.Name
		}
		if name == "-" || !field.IsExported() || object.Properties[name] != nil {
			continue
		}
		property := registry.getSchema(field.Type)
		if slices.Contains(tag, "string") && len(tag) > 1 {
			property = &schema{Type: "string"}
		}
		if !slices.Contains(tag, "omitempty") && !slices.Contains(tag, "omitzero") {
			object.Required = append(object.Required, name)
			if field.Type.Kind() == reflect.Pointer {
				property = &schema{AnyOf: []*schema{property, {Type: "null"}}}
			}
		}
		object.Properties[name] = property
	}
	for _, embeddedType := range embeddedTypes { // Add embedded fields last, because outer fields shadow them.
		registry.addFields(object, embeddedType)
	}
}
