-- One row per distinct tag name in the requests.
with {{template "requests.sql" .}},

tag_sets as (select distinct tags from requests where tags <> '')

select distinct unnest(json_keys(tags)) from tag_sets
