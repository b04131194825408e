-- What we have changed in Slurm. A row is written before its change is sent.
CREATE TABLE slurm_changes (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    time   INTEGER NOT NULL,
    lever  TEXT NOT NULL,
    target TEXT NOT NULL,
    old    TEXT NOT NULL,
    new    TEXT NOT NULL,
    why    TEXT NOT NULL,
    -- When it ceased to hold: it was put back, its job ended, or someone else changed it.
    over   INTEGER
) STRICT;
CREATE INDEX slurm_changes_in_force ON slurm_changes (lever, target) WHERE over IS NULL;
