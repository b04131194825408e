-- Format 2 works out more from each job's steps, so the rows of format 1 are written again.
ALTER TABLE store ADD COLUMN stale INTEGER NOT NULL DEFAULT 0;
UPDATE store SET stale = EXISTS (SELECT 1 FROM parts);

-- Each file has samples of one subject, cluster and UTC day, in order of node.
CREATE TABLE sample_files (
    name       TEXT PRIMARY KEY,
    subject    INTEGER NOT NULL,
    cluster    TEXT NOT NULL,
    first_time INTEGER NOT NULL,
    last_time  INTEGER NOT NULL,
    first_node TEXT NOT NULL,
    last_node  TEXT NOT NULL,
    points     INTEGER NOT NULL,
    hash       INTEGER NOT NULL,
    import     INTEGER,
    thinned    INTEGER NOT NULL,
    retired    INTEGER           -- The generation that replaced it
) STRICT;
CREATE INDEX sample_files_by_time ON sample_files (cluster, subject, last_time);

-- Samples that have been acknowledged and are not yet in a file: a track in JSON.
CREATE TABLE recent_samples (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    subject INTEGER NOT NULL,
    cluster TEXT NOT NULL,
    node    TEXT NOT NULL,
    track   TEXT NOT NULL
) STRICT;

-- How far each source has been read, and when each timer last ran.
CREATE TABLE marks (name TEXT PRIMARY KEY, time INTEGER NOT NULL) STRICT;
