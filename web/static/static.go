// Package static embeds and serves the scripts, stylesheets and fonts.
package static

import (
	"bytes"
	"embed"
	"fmt"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/labstack/echo/v4"
	"github.com/zeebo/xxh3"

	"tokenmargin/web/route"
)

// Files holds the static files.
//
//go:embed *.css *.js *.svg vendor
var Files embed.FS

// getStaticVersion returns a hash of all static files. It is part of every static URL, so responses can be cached as
// immutable.
var getStaticVersion = sync.OnceValue(func() string {
	hash := xxh3.New()
	// Reading embedded files cannot fail.
	_ = fs.WalkDir(Files, ".", func(name string, _ fs.DirEntry, _ error) error {
		content, _ := Files.ReadFile(name)
		_, err := hash.Write(content)
		return err
	})
	return fmt.Sprintf("%08x", uint32(hash.Sum64()))
})

func BuildURL(name string) string { return "/static/" + getStaticVersion() + "/" + name }

var compressedFiles sync.Map

// ListRoutes returns the route of the static files.
func ListRoutes() []route.Route {
	return []route.Route{route.Get("/static/*", route.RolePublic, route.LoadLight, handleFile)}
}

func handleFile(c echo.Context) error {
	version, name, _ := strings.Cut(c.Param("*"), "/")
	content, err := Files.ReadFile(name)
	if err != nil {
		return echo.ErrNotFound
	}
	header := c.Response().Header()
	header.Set(echo.HeaderVary, echo.HeaderAcceptEncoding)
	if version == getStaticVersion() {
		header.Set(echo.HeaderCacheControl, "public, max-age=31536000, immutable")
	}
	if strings.Contains(c.Request().Header.Get(echo.HeaderAcceptEncoding), "gzip") {
		getCompressedContent, _ := compressedFiles.LoadOrStore(name, sync.OnceValue(func() []byte {
			return compressGzip(content)
		}))
		header.Set(echo.HeaderContentEncoding, "gzip")
		content = getCompressedContent.(func() []byte)()
	}
	contentType := mime.TypeByExtension(path.Ext(name))
	if path.Ext(name) == ".woff2" { // Missing from Go's built-in MIME table.
		contentType = "font/woff2"
	}
	return c.Blob(http.StatusOK, contentType, content)
}

func compressGzip(content []byte) []byte {
	var buffer bytes.Buffer
	writer := gzip.NewWriter(&buffer)
	_, _ = writer.Write(content) // Writing to a bytes.Buffer cannot fail.
	_ = writer.Close()
	return buffer.Bytes()
}
