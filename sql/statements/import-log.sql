SELECT id, time, user, source, format, checksum, jobs, steps, events,
       (SELECT count(*) FROM set_aside AS bad
        WHERE bad.source = import_sources.source AND bad.import = imports.id AND retried IS NULL),
       new_jobs, changed, undone
FROM imports JOIN import_sources ON import = id
ORDER BY id, import_sources.rowid
