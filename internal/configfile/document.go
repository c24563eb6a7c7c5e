// Package configfile decodes and encodes user-edited YAML and JSON files: plans and scenarios. It traverses the syntax
// tree directly, so that numbers are never converted to floats and all errors are reported together with their line
// numbers.
package configfile

import (
	"bytes"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"

	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// Decode decodes text into the struct that target points to, matching keys to the fields' json tags. It returns a
// usererror.List; valid fields are set even if other fields have errors.
func Decode(text []byte, target any) error {
	if err := checkTextLimits(text); err != nil {
		return err
	}
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	tokens := lexer.Tokenize(strings.ReplaceAll(string(text), "\r\n", "\n"))
	if err := checkTokenLimits(tokens); err != nil {
		return err
	}
	file, err := parser.Parse(tokens, 0)
	if err != nil {
		return usererror.Newf(
			"the document is not valid YAML or JSON: %s",
			positionPrefixPattern.ReplaceAllString(yaml.FormatError(err, false, false), "line $1: "),
		)
	}
	decoder := decoder{nodesByAnchor: map[string]ast.Node{}}
	for _, documentNode := range file.Docs {
		if _, isDirective := documentNode.Body.(*ast.DirectiveNode); documentNode.Body != nil && !isDirective {
			decoder.decodeNode(documentNode.Body, reflect.ValueOf(target).Elem(), "the document")
		}
	}
	if decoder.valueCount == 0 {
		return usererror.Newf("the document is empty")
	}
	return decoder.userErrors.ToError()
}

var positionPrefixPattern = regexp.MustCompile(`^\[(\d+):\d+\] `)

type decoder struct {
	nodesByAnchor map[string]ast.Node
	valueCount    int
	textBytes     int
	userErrors    usererror.List
}

// isLimitReached reports whether the value, text or error limit has been reached. The corresponding error is already
// in userErrors.
func (d *decoder) isLimitReached() bool {
	return d.valueCount >= maxValues || d.textBytes > maxTextBytes || d.userErrors.IsFull()
}

func (d *decoder) addErrorf(node ast.Node, format string, args ...any) {
	d.userErrors.AddErrorf("line %d: %s", node.GetToken().Position.Line, fmt.Sprintf(format, args...))
}

func (d *decoder) decodeNode(node ast.Node, target reflect.Value, name string) {
	if d.isLimitReached() {
		return
	}
	d.valueCount++
	if d.valueCount == maxValues {
		d.addErrorf(node, "the document holds more than %d values", maxValues)
		return
	}
	switch typedNode := node.(type) {
	case *ast.NullNode, *ast.CommentGroupNode:
	case *ast.TagNode:
		d.decodeNode(typedNode.Value, target, name)
	case *ast.AnchorNode:
		d.decodeNode(typedNode.Value, target, name)
		d.nodesByAnchor[typedNode.Name.GetToken().Value] = typedNode.Value
	case *ast.AliasNode:
		if anchoredNode := d.nodesByAnchor[typedNode.Value.GetToken().Value]; anchoredNode != nil {
			d.decodeNode(anchoredNode, target, name)
		} else {
			d.addErrorf(typedNode, "%s refers to an anchor that is not defined above it", name)
		}
	default:
		d.decodeValue(node, target, name)
	}
}

func (d *decoder) decodeValue(node ast.Node, target reflect.Value, name string) {
	text, isScalar := getScalarText(node)
	d.textBytes += len(text)
	if d.textBytes > maxTextBytes {
		d.addErrorf(
			node,
			"the document holds more than %d bytes of text once its aliases are expanded; use fewer aliases",
			maxTextBytes,
		)
		return
	}
	if isScalar && text == "" {
		return // An empty scalar is unset, like an empty form field.
	}
	switch kind := target.Kind(); {
	case kind == reflect.Pointer:
		if target.IsNil() {
			target.Set(reflect.New(target.Type().Elem()))
		}
		d.decodeValue(node, target.Elem(), name)
	case kind == reflect.Slice:
		items := []ast.Node{node} // A single value is accepted as a one-element list.
		if sequence, isList := node.(*ast.SequenceNode); isList {
			items = sequence.Values
		}
		for _, item := range items {
			if d.isLimitReached() {
				return
			}
			target.Set(reflect.Append(target, reflect.Zero(target.Type().Elem())))
			d.decodeNode(item, target.Index(target.Len()-1), "an item of "+name)
		}
	case kind == reflect.Struct && target.Type() != reflect.TypeFor[money.Amount]():
		d.decodeStruct(node, target, name)
	case !isScalar:
		d.addErrorf(node, "%s must be a single value", name)
	default:
		if expectedFormat := setScalar(text, target); expectedFormat != "" {
			d.addErrorf(node, "%s is %q; write %s", name, text, expectedFormat)
		}
	}
}

var keySeparatorReplacer = strings.NewReplacer(" ", "_", "-", "_")

func (d *decoder) decodeStruct(node ast.Node, target reflect.Value, name string) {
	var fieldNames []string
	var fields []reflect.Value
	for field := range target.Type().Fields() {
		if tag, _, _ := strings.Cut(field.Tag.Get("json"), ","); tag != "" {
			fieldNames = append(fieldNames, tag)
			fields = append(fields, target.FieldByIndex(field.Index))
		}
	}
	mapNode, isMap := node.(ast.MapNode)
	if !isMap {
		d.addErrorf(
			node,
			"%s must be a set of `key: value` lines, with keys among: %s",
			name,
			strings.Join(fieldNames, ", "),
		)
		return
	}
	// Apply merge keys first, so that explicit keys override them regardless of position.
	for pair := mapNode.MapRange(); pair.Next(); {
		if pair.Key().IsMergeKey() {
			d.decodeNode(pair.Value(), target, name)
		}
	}
	seenFieldIndexes := map[int]bool{}
	for pair := mapNode.MapRange(); pair.Next() && !d.isLimitReached(); {
		if pair.Key().IsMergeKey() {
			continue
		}
		key, _ := getScalarText(pair.Key())
		i := slices.Index(fieldNames, keySeparatorReplacer.Replace(strings.ToLower(key)))
		switch {
		case i < 0:
			d.addErrorf(
				pair.Key(),
				"%q is not a key of %s; the keys are: %s",
				key,
				name,
				strings.Join(fieldNames, ", "),
			)
		case seenFieldIndexes[i]:
			d.addErrorf(pair.Key(), "%s is given twice; remove one", fieldNames[i])
		default:
			seenFieldIndexes[i] = true
			// An explicit key replaces a merged value; later YAML documents append to the first.
			if name != "the document" {
				fields[i].SetZero()
			}
			d.decodeNode(pair.Value(), fields[i], fieldNames[i])
		}
	}
}

// Validator is a decoded document that can check its semantic constraints.
type Validator interface{ Validate() error }

// DecodeAndValidate decodes text into target, validates it, and returns the errors of both steps together.
func DecodeAndValidate(text []byte, target Validator) error {
	var userErrors usererror.List
	userErrors.AddError(Decode(text, target))
	if len(userErrors) == 0 || strings.HasPrefix(userErrors[0], "line ") && !userErrors.IsFull() {
		userErrors.AddError(target.Validate())
	}
	return userErrors.ToError()
}
