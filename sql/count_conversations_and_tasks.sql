-- One row per owner and day, with the counts of conversations started and tasks first passed.
-- Ids are scoped to their owner, because applications often number them from 1.
with {{template "requests.sql" .Requests}},

owners as (
    select
        unnest(from_json($1::varchar, '["varchar"]')) as customer_id,
        unnest(from_json($2::varchar, '["varchar"]')) as user_id,
        unnest(from_json($3::varchar, '["varchar"]')) as team_id,
        unnest(from_json($4::varchar, '["varchar"]')) as api_key_id,
        unnest(from_json($5::varchar, '["integer"]')) as owner
),

payer_requests as (
    select
        coalesce(customer_id, '') as customer_id,
        coalesce(case when customer_id is null then user_id end, '') as user_id,
        coalesce(case when customer_id is null then team_id end, '') as team_id,
        coalesce(case when customer_id is null then api_key_id end, '') as api_key_id,
        conversation_id,
        case when task_passed then task_id end as passed_task_id,
        "timestamp"
    from requests
    {{- if .HasFeatureSourceFilter}}
    semi join (
        select
            unnest(from_json($6::varchar, '["varchar"]')) as filter_feature,
            unnest(from_json($7::varchar, '["varchar"]')) as filter_source
    ) on coalesce(feature, '') = filter_feature and coalesce(source, '') = filter_source
    {{- end}}
),

owner_requests as (
    select owner, conversation_id, passed_task_id, "timestamp"
    from payer_requests join owners using (customer_id, user_id, team_id, api_key_id)
    where conversation_id is not null or passed_task_id is not null
),

first_occurrences as (
    select owner, min("timestamp") as first_timestamp, true as is_conversation
    from owner_requests
    where conversation_id is not null
    group by owner, conversation_id
    union all
    select owner, min("timestamp"), false
    from owner_requests
    where passed_task_id is not null
    group by owner, passed_task_id
)

select
    owner,
    {{if .TimeZone -}}
    (timezone({{quote .TimeZone}}, first_timestamp)::date - date '1970-01-01')::integer
    {{- else -}}
    (epoch_us(first_timestamp) // 86400000000)::integer
    {{- end}} as day,
    count(*) filter (is_conversation) as conversations,
    count(*) filter (not is_conversation) as tasks
from first_occurrences
group by all
