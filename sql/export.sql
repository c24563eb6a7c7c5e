-- Exports all columns of the requests in [From, Until) to one Parquet file.
copy (
    with {{template "requests.sql" .Requests}}

    select
        {{- range .Quantities}}
        coalesce({{.}}, 0) as {{.}},
        {{- end}}
        {{- range .OtherFields}}
        "{{.}}",
        {{- end}}
    from requests
    where epoch_us("timestamp") >= {{.From}} and epoch_us("timestamp") < {{.Until}}
) to {{quote .Path}} (format parquet, compression zstd, compression_level 1)
