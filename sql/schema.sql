-- The committed state of the data directory: one JSON value per kind and key.
create table if not exists {{.}}.manifest (
    kind varchar not null,
    key varchar not null,
    value varchar not null
);
