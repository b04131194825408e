-- A file of the same name and length as an earlier one, with some of the same jobs, is that file corrected.
-- ?1 is the import, ?2 the file's name and ?3 its count of rows.
UPDATE set_aside SET retried = ?1
WHERE retried IS NULL AND source = ?2 AND import IN (
    SELECT import
    FROM import_sources AS old JOIN import_overlaps ON earlier = import AND later = ?1
    WHERE source = ?2 AND ?3 - jobs - steps BETWEEN 0 AND (
        SELECT count(*) FROM set_aside AS bad WHERE bad.import = old.import AND bad.source = ?2
    )
)
