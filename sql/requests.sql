{{- /* The relation of active (not dead) requests that other queries read. */ -}}
requests as (
{{- range $i, $files := .Scans}}
    {{if $i}}union all by name {{end}}select *
    {{- if $.HasRowLocations}}, [{{range $files}}{{.ID}}, {{end}}][file_index::bigint + 1] as segment, file_row_number as "row"{{end}}
    from read_parquet([{{range $files}}{{file .Path}}, {{end}}], hive_partitioning = false, union_by_name = {{gt (len $files) 1}})
    {{- if (index $files 0).ActiveRows}}
    where case file_index
        {{- range $index, $file := $files}}
        when {{$index}} then get_bit(from_hex('{{printf "%x" $file.ActiveRows}}')::bit, file_row_number::integer)
        {{- end}}
    end = 1
    {{- end}}
{{- end}}
{{- if .MissingColumns}}
    {{if .Scans}}union all by name {{end}}select {{range .MissingColumns}}null::{{.Type}} as {{.Name}}, {{end}}where false
{{- end}}
)
