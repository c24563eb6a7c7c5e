-- One row per day, payer, dimensions and rate bucket. All requests in a row have the same rate, so pricing the totals
-- equals pricing each request.
-- Runs on DuckDB and Trino; .Dialect holds the dialect differences.
{{- $divide := .Dialect.IntegerDivision}}
with {{if .RemoteRequests}}{{.RemoteRequests}}{{else}}{{template "requests.sql" .Requests}}{{end}},

measured as (
    select
        *,
        {{.Dialect.Micros}} as micros,
        {{if .HasColumn "sum_prompt_tokens"}}coalesce(sum_prompt_tokens, {{else}}({{end -}}
            uncached_input_tokens + cache_read_tokens + cache_write_tokens + cache_write_long_tokens
        ) as prompt_tokens
    from requests
)

select
    cast(micros {{$divide}} 86400000000 as integer) as utc_day
    {{- if .TimeZone}},
    cast(date_diff('day', date '1970-01-01', cast({{printf .Dialect.LocalTime (quote .TimeZone)}} as date)) as integer) as day
    {{- end}}
    {{- if .Minutes}},
    cast(case when {{.Dialect.RegexpMatch}}(lower(model), {{quote .TimedPattern}}) then case
        {{- range .Minutes}}
        when micros {{$divide}} 60000000 % 1440 >= {{.}} then {{.}}
        {{- end}}
    end end as integer) as minute
    {{- end}}
    {{- if .PromptSizes}},
    cast(case
        {{- range .PromptSizes}}
        when prompt_tokens <= {{.MaxTokens}} then {{.MinTokens}}
        {{- end}}
        else {{.LastBandMinTokens}}
    end as bigint) as prompt_size
    {{- end}}
    {{- range .Dimensions}},
    {{.}}
    {{- end}}
    {{- if .TagPointer}},
    json_extract_string(nullif(measured.tags, ''), {{quote .TagPointer}}) as tags
    {{- end}}
    {{- /* Fallback ids are dimensions only if customer_id is null. */}}
    {{- range .FallbackIDs}},
    {{if $.HasColumn "customer_id"}}case when customer_id is null then {{.}} end as {{end}}{{.}}
    {{- end}}
    {{- range .Costs}},
    cast({{.}} is not null as integer) as has_{{.}}
    {{- end}}
    {{- /* The preceding columns are the grouping key. */}}
    {{- range .Costs}},
    sum({{.}}) as {{.}}
    {{- end}}
    {{- range .Quantities}},
    cast(sum({{.}}) as bigint) as {{.}}
    {{- end}}
    {{- if .RemoteRequests}},
    min(micros) as micros
    {{- end}}
from measured
group by {{.FormatGroupPositions}}
{{- /* The ledger loads twice as fast when each customer's rows are contiguous. */}}
{{- if and (not .RemoteRequests) (.HasColumn "customer_id")}}
order by customer_id, utc_day
{{- end}}
