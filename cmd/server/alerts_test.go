package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestAlertIsRedeliveredOnceAfterKill(t *testing.T) {
	type webhookDelivery struct {
		http.Header
		body string
	}
	deliveries := make(chan webhookDelivery, 10)
	var shouldBlockNext atomic.Bool
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		shouldBlock := shouldBlockNext.Swap(false)
		deliveries <- (webhookDelivery{r.Header, string(body)})
		if shouldBlock {
			<-r.Context().Done()
		}
	}))
	shell := newShell(t)
	t.Cleanup(receiver.Close)
	waitForDelivery := func() webhookDelivery {
		t.Helper()
		select {
		case delivery := <-deliveries:
			return delivery
		case <-time.After(time.Minute):
			t.Fatal("nothing was delivered")
			return webhookDelivery{}
		}
	}
	var logs []fmt.Stringer
	startServer := func() testServer {
		live := shell.startServer(
			"serve",
			"--alert-network",
			"127.0.0.1",
			"--alert-interval",
			"50ms",
			"--log-level",
			"debug",
			"--public-url",
			"https://margins.example",
		)
		live.url, _, _ = strings.Cut(live.url, "/sign-in")
		logs = append(logs, live.logBuffer)
		return live
	}
	newCurrentRow := func(index int, model string) string {
		return strings.NewReplacer("2026-03-04T10:00:00Z", time.Now().Format(time.RFC3339), `"m"`, `"`+model+`"`).
			Replace(formatJSONRow(index))
	}

	shell.runCommand(0, "time-zone", getNoonTimeZone())
	shell.runCommand(
		0,
		"import",
		shell.writeFile("prices.csv", pricesCSV),
		shell.writeFile("usage.jsonl", newCurrentRow(1, "m")),
	)
	shell.runCommand(0, "alerts", "rules", "add", "budget", "0.01", "--customer", "acme").
		assertContains("budget_1", "customer acme passes $0.01")
	shell.runCommand(0, "alerts", "rules", "set", "cost_spike", "--off")
	secret := shell.withStdin(receiver.URL+"/hush-hush\n").
		runCommand(0, "alerts", "destinations", "add", "ops", "-").
		stdout
	shell.runCommand(exitFailed, "alerts", "destinations", "test", "ops").assertContains("--alert-network")
	shell.runCommand(exitUsage, "serve", "--addr", "127.0.0.1:0", "--alert-network", "office").
		assertContains("10.0.0.0/8")

	shouldBlockNext.Store(true)
	live := startServer()
	live.sendRequest(200, "POST /api/v1/usage", newCurrentRow(2, "m")+newCurrentRow(3, "m")+newCurrentRow(4, "m"))
	interruptedDelivery := waitForDelivery()
	live.killProcess()
	live = startServer()
	retriedDelivery := waitForDelivery()
	assertEqual(shell, retriedDelivery.Get("webhook-id"), interruptedDelivery.Get("webhook-id"))
	assertEqual(shell, retriedDelivery.body, interruptedDelivery.body)
	commandOutput{
		testShell: shell,
		stdout:    retriedDelivery.body,
	}.assertContains(`"type":"alert.opened"`, `"figure":"0.012"`, `"customer":"acme"`)
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(strings.TrimSpace(secret), "whsec_"))
	shell.requireNoError(err)
	mac := hmac.New(sha256.New, key)
	mac.Write(
		[]byte(
			retriedDelivery.Get("webhook-id") + "." + retriedDelivery.Get(
				"webhook-timestamp",
			) + "." + retriedDelivery.body,
		),
	)
	assertEqual(shell, retriedDelivery.Get("webhook-signature"), "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))

	// Messages are delivered in order, so a duplicate budget alert would arrive before each of these.
	for index, rule := range []string{"unpriced_model", "budget_2"} {
		if index == 0 {
			live.sendRequest(200, "POST /api/v1/usage", newCurrentRow(5, "house-blend"))
		} else {
			live.sendRequest(201, "POST /api/v1/alert-rules?kind=budget&threshold=0.011", "")
		}
		commandOutput{testShell: shell, stdout: waitForDelivery().body}.assertContains(`"rule":"` + rule + `"`)
	}
	shell.runCommand(0, "alerts", "destinations", "test", "ops").assertContains("delivered")
	commandOutput{testShell: shell, stdout: waitForDelivery().body}.assertContains("alert.test")

	viewerClient := live.withAPIKey(shell.runCommand(0, "keys", "create", "board", "--role", "viewer").stdout)
	page := viewerClient.sendRequest(200, "GET /alerts", "").
		assertContains("Budget passed", "Customer acme", "house-blend").
		stdout
	auditLog := shell.runCommand(0, "audit").
		assertContains("Added the webhook destination ops", "cost_spike, which is off").
		stdout
	combinedOutput := page + auditLog + live.sendRequest(200, "GET /alerts", "").
		assertContains("Send a test").
		stdout + shell.runCommand(0, "alerts", "destinations").
		assertContains("not public").
		stdout
	live.stopProcess()
	assertEqual(shell, strings.Contains(combinedOutput+fmt.Sprint(logs), "hush-hush"), false)
	assertEqual(shell, strings.Contains(page, "Destinations") || strings.Contains(auditLog, "acme"), false)
	shell.runCommand(0, "alerts").assertContains("budget_1", "house-blend")
	assertEqual(shell, len(deliveries), 0)
}
