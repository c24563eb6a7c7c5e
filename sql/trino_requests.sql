{{- /* The relation of requests that Trino rolls up: a table's rows in [From, Until), each call once. */ -}}
logged as (
    select
        {{.Timestamp}} as "timestamp"
        {{- range .Columns}},
        {{.Expression}} as {{.Name}}
        {{- end}},
        {{or .ID "null"}} as id,
        {{.HasUsage}} as has_usage
    from {{.Table}}
    where {{.Around}}{{if .Where}} and ({{.Where}}
    ){{end}}
),

{{- /* A row that an import would reject loses its model, and so is summed apart. */}}
checked as (
    select
        "timestamp",
        id
        {{- range .Columns}},
        {{if eq .Name "model"}}case when {{$.Valid}} then model end as {{end}}{{.Name}}
        {{- end}}
    from logged
    where has_usage
),

{{if .ID}}{{template "trino_calls.sql" .}},{{end}}

requests as (
    select * from {{if .ID}}deduplicated{{else}}checked{{end}}
    where "timestamp" >= {{.From}} and "timestamp" < {{.Until}}
)
