{{- /*
The relation deduplicated: one row per call among the rows of checked. A call
whose records contradict each other adds a row for lake/conflict.go, whose model
is a report and whose requests is the count of those records.
*/ -}}

{{- /* The names of what differs among an array of records, or ''. */}}
{{- define "trino_differences"}}if(cardinality({{.}}) = 1, '', concat_ws(',',
            if(cardinality(array_distinct(filter(transform({{.}}, r -> r.customer_id), v -> v is not null))) > 1
                or cardinality(array_distinct(filter(transform({{.}}, r -> r.standin_user_id), v -> v is not null))) > 1, 'customer'),
            if(any_match({{.}}, r -> r.family <> {{.}}[1].family), 'model'),
            if(cardinality(array_distinct(transform(filter({{.}}, r -> r.prompt_size is not null), r ->
                    row(r.output_tokens, r.uncached_input_tokens, r.cache_read_tokens, r.cache_write_tokens, r.cache_write_long_tokens))))
                > cardinality(array_distinct(transform(filter({{.}}, r -> r.prompt_size is not null), r -> r.output_tokens))), 'prompt tokens'),
            if(cardinality(array_distinct(transform(filter({{.}}, r -> r.billed_cost is not null), r -> row(r.output_tokens, r.billed_cost))))
                > cardinality(array_distinct(transform(filter({{.}}, r -> r.billed_cost is not null), r -> r.output_tokens))), 'billed cost')))
{{- end -}}

repeated_ids as (
    select id
    from logged
    where id is not null and not (length(id) >= {{.UniqueIDLength}} and regexp_like(id, '^[0-]+$'))
    group by id
    having count(*) > 1
),

{{- /* Most ids occur once, and their rows skip the sorting and the arrays, which cost far more than another scan. */}}
marked as (
    select *, model is not null and coalesce(id in (select id from repeated_ids), false) as is_repeated
    from checked
),

identified as (
    select
        *,
        case
            when length(to_utf8(id)) < {{.UniqueIDLength}} then 'short ' || id || ' ' || cast(at_timezone("timestamp", 'UTC') as varchar)
            else 'long ' || id
        end || ' ' || cast(coalesce(response_part, 0) as varchar) as id_key,
        length(to_utf8(id)) >= {{.UniqueIDLength}} and {{.IsResponseID}} as is_response,
        replace(regexp_replace(lower(model), {{quote .ModelAffixPattern}}), '.', '-') as family,
        nullif(uncached_input_tokens + cache_read_tokens + cache_write_tokens + cache_write_long_tokens, 0) as prompt_size,
        uncached_input_tokens + cache_read_tokens + cache_write_tokens + cache_write_long_tokens + output_tokens
            + coalesce(other_parts_tokens, 0) as token_count,
        case when customer_id is null then user_id end as standin_user_id
    from marked
    where is_repeated
),

{{- /* The order ends with every column, so that only equal records tie. */}}
ranked as (
    select
        *,
        row_number() over same_id as completeness_rank,
        count(*) over same_id as record_count,
        count(prompt_size) over same_id as prompt_count,
        count(customer_id) over same_id as customer_count,
        count(standin_user_id) over same_id as standin_user_count
    from identified
    window same_id as (
        partition by id_key
        order by coalesce(other_parts_tokens, 0) > 0 desc, token_count desc, requests desc, output_tokens desc, billed_cost is null, "timestamp"
            {{- range .Columns}}, {{.Name}} desc{{end}}
        rows between unbounded preceding and unbounded following
    )
),

{{- /* What every record of an id states splits them at once, which keeps the arrays short. */}}
candidates as (
    select
        min(id) as id,
        is_response,
        array_sort(array_agg(cast(
            row(completeness_rank, "timestamp", family, prompt_size, token_count, standin_user_id{{range .Columns}}, {{.Name}}{{end}})
            as {{.RecordType}}
        )), (a, b) -> case
            when a."timestamp" < b."timestamp" then -1
            when a."timestamp" > b."timestamp" then 1
            else cast(sign(a.completeness_rank - b.completeness_rank) as integer)
        end) as records
    from ranked
    group by
        id_key,
        is_response,
        case when not is_response then family end,
        case when not is_response and prompt_count = record_count then prompt_size end,
        case when not is_response and customer_count = record_count then customer_id end,
        case when not is_response and standin_user_count = record_count then standin_user_id end
),

{{- /* In order of time, each record joins the earliest call that it can belong to. A null matches any value. */}}
calls as (
    select id, is_response, call_records as records
    from candidates
    cross join unnest(case
        when is_response or cardinality(records) = 1 or cardinality(records) > {{.MaxSharedRows}} then array[records]
        else reduce(records, slice(array[records], 1, 0), (open_calls, r) -> transform(
            array[array_position(transform(open_calls, members ->
                r."timestamp" <= members[1]."timestamp" + {{.SameCallWindow}} and none_match(members, member -> coalesce(
                    member.prompt_size <> r.prompt_size or member.customer_id <> r.customer_id or member.standin_user_id <> r.standin_user_id,
                    false))), true)],
            call_index -> if(call_index = 0,
                open_calls || array[array[r]],
                slice(open_calls, 1, call_index - 1) || array[open_calls[call_index] || array[r]] || slice(open_calls, call_index + 1, cardinality(open_calls)))
        )[1], open_calls -> open_calls)
    end) as split (call_records)
),

compared as (
    select
        id,
        records,
        not is_response and cardinality(records) > {{.MaxSharedRows}} as is_oversized,
        {{template "trino_differences" "records"}} as differences,
        filter(records, r -> r."timestamp" = element_at(records, {{if eq .Overlap "new"}}-1{{else}}1{{end}})."timestamp") as chosen
    from calls
),

{{- /* A table has no order of rows, so records of one time cannot be told apart as stored and new. */}}
resolved as (
    select
        *,
        case
            when is_oversized then 'oversized'
            when differences = '' then null
            {{- if eq .Overlap "both"}}
            else 'resolved'
            {{- else if .Overlap}}
            when {{template "trino_differences" "chosen"}} = '' then 'resolved'
            else 'tied'
            {{- else}}
            else 'unresolved'
            {{- end}}
        end as outcome
    from compared
),

{{- /* An empty array of records stands for the report. */}}
counted as (
    select
        case when cardinality(kept) = 0 then {{quote .ConflictPrefix}} || outcome || ';' || differences || ';' || if(outcome = 'resolved', '', id) end as report,
        cardinality(records) as record_count,
        if(cardinality(kept) = 0, {{.From}}, element_at(kept, 1)."timestamp") as "timestamp",
        array_sort(kept, (a, b) -> cast(sign(a.completeness_rank - b.completeness_rank) as integer)) as ranked_records
    from resolved
    cross join unnest(case
        when outcome is null then array[records]
        else {{if eq .Overlap "both"}}transform(records, r -> array[r]){{else}}array[chosen]{{end}}
            || if(any_match(records, r -> r."timestamp" >= {{.From}} and r."timestamp" < {{.Until}}), array[slice(records, 1, 0)], array[])
    end) as outputs (kept)
),

{{- /* The cost of a record with fewer tokens is that of a part of the call, and so fills no gap. */}}
deduplicated as (
    select "timestamp"{{range .Columns}}, {{.Name}}{{end}}
    from marked
    where not is_repeated
    union all
    select
        "timestamp"
        {{- range .Columns}},
        {{- if eq .Name "model"}}
        coalesce(report, element_at(ranked_records, 1).model)
        {{- else if eq .Name "requests"}}
        if(report is null, element_at(ranked_records, 1).requests, record_count)
        {{- else if .IsCount}}
        element_at(ranked_records, 1).{{.Name}}
        {{- else}}
        element_at(filter(ranked_records,
            r -> r.{{.Name}} is not null{{if .IsCost}} and r.token_count = element_at(ranked_records, 1).token_count{{end}}), 1).{{.Name}}
        {{- end}} as {{.Name}}
        {{- end}}
    from counted
)
