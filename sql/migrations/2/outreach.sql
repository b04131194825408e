-- Mail about waste. A person has one draft at most.
CREATE TABLE digests (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    user      TEXT NOT NULL,
    status    TEXT NOT NULL,    -- draft, sent, dismissed or snoozed
    rules     TEXT NOT NULL,    -- With commas, the dearest first
    automatic INTEGER NOT NULL,
    edited    INTEGER NOT NULL,
    drafted   INTEGER NOT NULL,
    decided   INTEGER,
    -- No digest of its kind is drafted for the person until then.
    quiet_until INTEGER,
    copy_to   TEXT,
    subject   TEXT NOT NULL,
    body      TEXT NOT NULL,
    cost      TEXT NOT NULL     -- JSON: efficiency::Cost
) STRICT;
CREATE UNIQUE INDEX one_draft ON digests (user) WHERE status = 'draft';
CREATE INDEX digests_by_user ON digests (user);

-- Warnings to a running job that is leaving its cards idle.
CREATE TABLE idle_warnings (
    cluster    TEXT NOT NULL,
    job        INTEGER NOT NULL, -- The raw id
    started    INTEGER NOT NULL,
    stage      INTEGER NOT NULL, -- 1 and 2 are warnings, and 3 is the cancelling
    time       INTEGER NOT NULL,
    message    TEXT NOT NULL     -- Its key in the outbox
) STRICT;
CREATE INDEX idle_warnings_by_job ON idle_warnings (cluster, job);

-- What each family of jobs has needed, as of the last scan, for the hint that sbatch gives.
CREATE TABLE family_needs (
    cluster TEXT NOT NULL,
    family  TEXT NOT NULL,
    needs   TEXT NOT NULL,       -- JSON: efficiency::sizing::Needs
    PRIMARY KEY (cluster, family)
) STRICT, WITHOUT ROWID;

-- Users whose waste has gone on after they were told, as of the last scan.
CREATE TABLE persistent_waste (cluster TEXT NOT NULL, user TEXT NOT NULL, PRIMARY KEY (cluster, user)) STRICT;
