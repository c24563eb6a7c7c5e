package configfile

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"tokenmargin/internal/usererror"
)

// maxFormNodes limits the number of formNodes, since each dot in a field name can allocate a map.
const maxFormNodes = 50_000

// formNode is a node in the tree built from a form's dotted field names.
type formNode struct {
	value    string
	isList   bool
	children map[string]*formNode
}

// DecodeForm decodes a web form like Decode. A field name is prefix followed by a dotted path, such as
// "doc.plans.0.monthly_fee". A name that ends in [] contains a comma-separated list. Empty fields are ignored.
func DecodeForm(form url.Values, prefix string, target any) error {
	root := &formNode{children: map[string]*formNode{}}
	nodeCount := 0
	for name := range form {
		path, hasPrefix := strings.CutPrefix(name, prefix+".")
		if !hasPrefix || strings.TrimSpace(form.Get(name)) == "" {
			continue
		}
		if strings.Count(path, ".") > maxDepth {
			return usererror.Newf("the field %.60q nests more than %d levels deep; remove it", name, maxDepth)
		}
		if nodeCount > maxFormNodes {
			return usererror.Newf("the form contains more than %d values; remove some fields", maxFormNodes)
		}
		leaf := root
		for key := range strings.SplitSeq(strings.TrimSuffix(path, "[]"), ".") {
			if leaf.children == nil {
				leaf.children = map[string]*formNode{}
			}
			if leaf.children[key] == nil {
				leaf.children[key] = &formNode{}
				nodeCount++
			}
			leaf = leaf.children[key]
		}
		leaf.value = form.Get(name)
		leaf.isList = strings.HasSuffix(path, "[]")
	}
	var text bytes.Buffer
	root.writeDocument(&text)
	var userErrors usererror.List
	userErrors.AddError(Decode(text.Bytes(), target))
	for i := range userErrors {
		userErrors[i] = strings.TrimPrefix(userErrors[i], "line 1: ")
	}
	return userErrors.ToError()
}

func (n *formNode) writeDocument(buffer *bytes.Buffer) {
	writeJSON := func(value any) {
		text, _ := json.Marshal(value) // Marshaling strings cannot fail.
		buffer.Write(text)
	}
	if n.isList {
		writeJSON(strings.FieldsFunc(n.value, func(r rune) bool { return r == ',' || r == '\n' }))
		return
	} else if n.children == nil {
		writeJSON(n.value)
		return
	}
	keys := slices.Sorted(maps.Keys(n.children))
	parseIndex := func(key string) int {
		if i, err := strconv.Atoi(key); err == nil {
			return i
		}
		return -1
	}
	isList := len(keys) > 0 && parseIndex(keys[0]) >= 0
	brackets := "{}"
	if isList {
		brackets = "[]"
		slices.SortFunc(keys, func(a, b string) int { return parseIndex(a) - parseIndex(b) })
	}
	buffer.WriteByte(brackets[0])
	for i, key := range keys {
		if i > 0 {
			buffer.WriteString(", ")
		}
		if !isList {
			writeJSON(key)
			buffer.WriteString(": ")
		}
		n.children[key].writeDocument(buffer)
	}
	buffer.WriteByte(brackets[1])
}
