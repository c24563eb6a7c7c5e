-- Copies the manifest into a new database, excluding the scrub request itself.
insert into fresh.manifest select * from data.manifest where kind <> {{quote .}};
checkpoint fresh;
