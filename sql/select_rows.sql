-- The row numbers of a segment's requests whose id is $1, or that have a payer id in $1.
with {{template "requests.sql" .Requests}}

select "row"
from requests
{{if .ByID -}}
where id = $1
{{- else -}}
where customer_id in (select unnest($1::varchar[]))
    or customer_id is null and list_has_any([user_id, team_id, api_key_id], $1::varchar[])
{{- end}}
