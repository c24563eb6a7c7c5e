package page

import (
	"github.com/a-h/templ"

	"tokenmargin/web/ui"
)

// LazySectionParameter is the query parameter that names the lazy section to render.
const LazySectionParameter = "show"

// LazySection is a page section that scans all requests and is therefore loaded after the page.
type LazySection struct {
	// Name is the section's element ID. loadingText is shown while it loads, for example "Replaying requests…".
	Name, Title, LoadingText string
	BuildContent             BuildFunc
}

// BuildComponent returns the section's content if the URL requests it, and otherwise a placeholder that links to that
// URL. A script fetches the URL and extracts the section from the response, so the section needs no separate route and
// its tables can be exported.
func (l LazySection) BuildComponent(context *Context) (templ.Component, error) {
	if context.Layout.CurrentURL.Query().Get(LazySectionParameter) != l.Name {
		return lazySectionPlaceholder(
			l,
			ui.SetQueryParameters(context.Layout.CurrentURL, LazySectionParameter, l.Name),
		), nil
	}
	content, err := l.BuildContent(context)
	return lazySectionContent(l.Name, content), err
}
