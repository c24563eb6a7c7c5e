version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nilerr
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    # The import direction of docs/architecture.md. Tests may import any layer.
    depguard:
      rules:
        echo:
          files: ["!${base-path}/web/**"]
          deny:
            - { pkg: github.com/labstack/echo, desc: only web imports Echo }
        below-web:
          files: ["!$test", "${base-path}/ingest/**", "${base-path}/analytics/**", "${base-path}/internal/**", "${base-path}/sample-data/**", "!${base-path}/internal/apiclient/**"]
          deny:
            - { pkg: tokenmargin/web, desc: only cmd and apiclient import web }
            - { pkg: tokenmargin/internal/app$, desc: only web and cmd import app }
        ingest:
          files: ["!$test", "${base-path}/ingest/**"]
          deny:
            - { pkg: tokenmargin/analytics, desc: ingest and analytics are independent }
        analytics:
          files: ["!$test", "${base-path}/analytics/**"]
          deny:
            - { pkg: tokenmargin/ingest, desc: ingest and analytics are independent }
            - { pkg: tokenmargin/analytics/registry, desc: the registry imports the reports }
        scope:
          list-mode: lax
          files: ["!$test", "${base-path}/analytics/*.go"]
          allow: [tokenmargin/analytics/ledger, tokenmargin/analytics/report$]
          deny:
            - { pkg: tokenmargin/analytics/, desc: the reports import the scope }
        internal:
          files: ["!$test", "${base-path}/analytics/ledger/**", "${base-path}/internal/**", "!${base-path}/internal/{app,apiclient,tools}/**"]
          deny:
            - { pkg: tokenmargin/analytics, desc: analytics imports the ledger and internal packages }
            - { pkg: tokenmargin/ingest, desc: ingest imports internal packages }
        store:
          files: ["!$test", "${base-path}/internal/store/**"]
          deny:
            - { pkg: tokenmargin/internal/config$, desc: the store holds quantities }
            - { pkg: tokenmargin/internal/pricing, desc: the store holds quantities }
            - { pkg: tokenmargin/internal/billing, desc: the store holds quantities }
        rules-and-values:
          files: ["!$test", "${base-path}/internal/{billing,calendar,configfile,fx,money,pricing,usage,usererror}/**"]
          deny:
            - { pkg: tokenmargin/internal/config$, desc: rule and value packages do no I/O }
            - { pkg: tokenmargin/internal/store, desc: rule and value packages do no I/O }
  exclusions:
    generated: strict
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
    - golines
  settings:
    golines:
      max-len: 120
      tab-len: 4
      reformat-tags: false
      chain-split-dots: true
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
run:
  allow-parallel-runners: true
