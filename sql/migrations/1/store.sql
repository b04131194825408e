-- Counts commits. A reader leases the generation it sees, and files retired later stay on disk for it.
CREATE TABLE store (generation INTEGER NOT NULL, paused INTEGER NOT NULL, last_job_id INTEGER NOT NULL) STRICT;
INSERT INTO store VALUES (1, 0, 0);

-- A part is a jobs file and a steps file. The live parts of a cluster cover ranges of job numbers that do not overlap.
CREATE TABLE parts (
    name         TEXT PRIMARY KEY,
    cluster      TEXT NOT NULL,
    first_number INTEGER NOT NULL,
    last_number  INTEGER NOT NULL,
    first_raw    INTEGER NOT NULL,
    last_raw     INTEGER NOT NULL,
    first_time   INTEGER NOT NULL,
    last_time    INTEGER NOT NULL,
    first_import INTEGER NOT NULL,
    last_import  INTEGER NOT NULL,
    jobs         INTEGER NOT NULL,
    steps        INTEGER NOT NULL,
    unfinished   INTEGER NOT NULL,
    undated      INTEGER NOT NULL,
    raw_only     INTEGER NOT NULL,
    jobs_hash    INTEGER NOT NULL,
    steps_hash   INTEGER NOT NULL,
    undoes       INTEGER,          -- set on the rows that an import replaced, which are not live
    retired      INTEGER           -- the first generation without it
) STRICT;

-- Observations that wait to be merged into Parquet.
CREATE TABLE recent (id INTEGER PRIMARY KEY AUTOINCREMENT, record TEXT NOT NULL) STRICT;

CREATE TABLE imports (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    time      INTEGER NOT NULL,
    user      TEXT NOT NULL,
    new_jobs  INTEGER NOT NULL,
    new_steps INTEGER NOT NULL,
    changed   INTEGER NOT NULL,
    undone    INTEGER
) STRICT;

CREATE TABLE import_sources (
    import   INTEGER NOT NULL REFERENCES imports,
    source   TEXT NOT NULL,
    format   TEXT NOT NULL,
    checksum TEXT NOT NULL,
    jobs     INTEGER NOT NULL,
    steps    INTEGER NOT NULL,
    events   INTEGER NOT NULL
) STRICT;

-- The later import met rows of the earlier one, so it must be undone first.
CREATE TABLE import_overlaps (
    earlier INTEGER NOT NULL REFERENCES imports,
    later   INTEGER NOT NULL REFERENCES imports,
    PRIMARY KEY (earlier, later)
) STRICT;

CREATE TABLE set_aside (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    import  INTEGER NOT NULL REFERENCES imports,
    source  TEXT NOT NULL,
    line    INTEGER NOT NULL,
    reason  TEXT NOT NULL,
    text    TEXT NOT NULL,
    context TEXT NOT NULL,         -- what a reader needs to try the text again
    retried INTEGER,               -- the import that took it
    UNIQUE (source, line, text)
) STRICT;

-- The cluster's size (an empty node) and node downtime, as each import saw them.
CREATE TABLE events (
    cluster TEXT NOT NULL,
    node    TEXT NOT NULL,
    start   INTEGER NOT NULL,
    import  INTEGER NOT NULL REFERENCES imports,
    end     INTEGER,
    state   TEXT NOT NULL,
    reason  TEXT NOT NULL,
    tres    TEXT NOT NULL,
    PRIMARY KEY (cluster, node, start, import)
) STRICT, WITHOUT ROWID;

-- What each owner had on each file system on a day, as each import saw it.
CREATE TABLE storage (
    filesystem  TEXT NOT NULL,
    kind        TEXT NOT NULL,
    owner       TEXT NOT NULL,
    within      TEXT NOT NULL,     -- for a user's part of a project, that project
    day         INTEGER NOT NULL,
    import      INTEGER NOT NULL REFERENCES imports,
    bytes       INTEGER,
    bytes_quota INTEGER,
    files       INTEGER,
    files_quota INTEGER,
    bytes_limit INTEGER,
    files_limit INTEGER,
    PRIMARY KEY (filesystem, kind, owner, within, day, import)
) STRICT, WITHOUT ROWID;
