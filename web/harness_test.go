package web

import (
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/internal/store"
)

type testServer struct {
	*httptest.Server
	server        *Server
	workspace     *app.Workspace
	authenticator *auth.Authenticator
}

func newTestServer(t *testing.T) *testServer {
	t.Helper()
	server := newUnstartedTestServer(t, Options{}, store.Options{})
	server.Start()
	return server
}

func newUnstartedTestServer(t *testing.T, options Options, storeOptions store.Options) *testServer {
	t.Helper()
	workspace, err := app.Open(t.Context(), t.TempDir(), storeOptions)
	if err != nil {
		t.Fatal(err)
	}
	authenticator, err := auth.Open(t.Context(), workspace.Store, time.Now)
	if err != nil {
		t.Fatal(err)
	}
	options.Authenticator = authenticator
	server := &testServer{server: New(workspace, options), workspace: workspace, authenticator: authenticator}
	server.Server = httptest.NewUnstartedServer(server.server)
	t.Cleanup(func() {
		server.Close()
		if err := workspace.Close(); err != nil {
			t.Error(err)
		}
	})
	return server
}

func (s *testServer) importFiles(t *testing.T, files ...string) {
	t.Helper()
	for _, content := range files {
		results, err := s.workspace.Importer.ImportFiles(
			t.Context(),
			"file",
			strings.NewReader(content),
			app.ImportOptions{},
		)
		if err != nil || len(results[0].Problems) > 0 {
			t.Fatal(err, results)
		}
	}
}

// browser controls Chromium and fails the test on any console error or warning.
type browser struct {
	t      *testing.T
	ctx    context.Context
	server *testServer
	// expectedErrorCount is the number of 4xx responses that the test expects in the console.
	expectedErrorCount int
}

func newBrowser(t *testing.T, server *testServer) *browser {
	t.Helper()
	var path string
	for _, name := range []string{os.Getenv("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"} {
		if executablePath, err := exec.LookPath(name); err == nil && path == "" {
			path = executablePath
		}
	}
	if path == "" && os.Getenv("CI") != "" {
		t.Fatal("Chromium is missing, and CI must run the browser tests")
	} else if path == "" {
		t.Skip("skipping the browser test: install Chromium, or set CHROMIUM to its path")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.WindowSize(1400, 1000),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	allocator, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, stopBrowser := chromedp.NewContext(allocator)
	browser := &browser{t: t, ctx: ctx, server: server}
	var consoleErrors []string
	var listenerGroup sync.WaitGroup
	messages := chromedp.Console(ctx)
	listenerGroup.Go(func() {
		for consoleMessage, err := range messages {
			if err == nil &&
				(consoleMessage.Type == "error" || consoleMessage.Type == "warning" || consoleMessage.IsException()) {
				consoleErrors = append(consoleErrors, consoleMessage.URL+": "+consoleMessage.Text)
			}
		}
	})
	t.Cleanup(func() {
		stopBrowser()
		stopAllocator()
		listenerGroup.Wait()
		for _, consoleError := range consoleErrors {
			if strings.Contains(consoleError, "responded with a status of 4") && browser.expectedErrorCount > 0 {
				browser.expectedErrorCount--
			} else {
				t.Error("console:", consoleError)
			}
		}
	})
	signInToken, err := server.authenticator.CreateSignInLink()
	if err != nil {
		t.Fatal(err)
	}
	browser.visitPage("/sign-in?token=" + signInToken)
	browser.clickAndWaitForPage("Sign in")
	return browser
}

const testTimeout = 30 * time.Second

func (b *browser) runActions(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testTimeout)
	defer cancel()
	if err := chromedp.Do(ctx, actions...); err != nil {
		b.t.Fatalf("%v; the page says:\n%s", err, b.getText("body"))
	}
}

// waitForScript polls until script evaluates to true, retrying across navigations, for up to testTimeout.
func (b *browser) waitForScript(script string) {
	b.t.Helper()
	for start := time.Now(); time.Since(start) < testTimeout; time.Sleep(15 * time.Millisecond) {
		if isTrue, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("!!("+script+")")); err == nil && isTrue {
			return
		}
	}
	b.t.Fatalf("never true: %s; the page says:\n%s", script, b.getText("body"))
}

func (b *browser) getText(selector string) string {
	text, _ := chromedp.Run(
		b.ctx,
		chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q).innerText", selector)),
	)
	return text
}

// waitForPageLoad waits until the document has loaded and every chart is rendered.
func (b *browser) waitForPageLoad() {
	b.t.Helper()
	b.waitForScript(
		`!window.leaving && document.readyState === "complete" && [...document.querySelectorAll(".chart")].every(c => c.querySelector("canvas"))`,
	)
}

func (b *browser) visitPage(path string) {
	b.t.Helper()
	b.runActions(chromedp.Navigate(b.server.URL + path))
	b.waitForPageLoad()
}

// clickElement clicks the first visible link, button or summary whose text is label.
func (b *browser) clickElement(label string) {
	b.t.Helper()
	b.waitForScript(fmt.Sprintf(`(e => (window.confirm = () => true, e?.click(), e))(
		[...document.querySelectorAll("a, button, summary")].find(e => e.checkVisibility() && !e.disabled && e.innerText.trim().split("\n")[0] === %q))`, label))
}

// clickAndWaitForPage calls clickElement and waits for the resulting page to load.
func (b *browser) clickAndWaitForPage(label string) {
	b.t.Helper()
	b.waitForScript("window.leaving = true")
	b.clickElement(label)
	b.waitForPageLoad()
}

// typeText replaces an input's value by sending key events.
func (b *browser) typeText(selector, value string) {
	b.t.Helper()
	b.waitForScript(
		fmt.Sprintf(
			`(e => (e?.focus(), e?.select(), e && e === document.activeElement))(document.querySelector(%q))`,
			selector,
		),
	)
	b.runActions(chromedp.KeyEvent(value))
}

// setValue sets the value of a select, date or range input and dispatches input and change events.
func (b *browser) setValue(selector, value string) {
	b.t.Helper()
	b.waitForScript(
		fmt.Sprintf(
			`(e => e && (e.value = %q, e.value === %[1]q) && ["input", "change"].map(type => e.dispatchEvent(new Event(type, {bubbles: true}))))(
		document.querySelector(%q))`,
			value,
			selector,
		),
	)
}

func (b *browser) waitForText(selector, text string) {
	b.t.Helper()
	b.waitForScript(
		fmt.Sprintf(`[...document.querySelectorAll(%q)].some(e => e.innerText.includes(%q))`, selector, text),
	)
}

func (b *browser) waitForFigure(key, value string) {
	b.t.Helper()
	b.waitForScript(fmt.Sprintf(`document.querySelector('[data-figure=%q] .value')?.innerText === %q`, key, value))
}

func (b *browser) uploadFile(name, content string) {
	b.t.Helper()
	path := filepath.Join(b.t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		b.t.Fatal(err)
	}
	b.runActions(chromedp.SetUploadFiles(chromedp.CSS("#files"), []string{path}))
}

func buildNameSelector(name string) string { return fmt.Sprintf("[name=%q]", name) }
