-- The share tree over time. An account's own row has an empty user.
CREATE TABLE associations (
    cluster    TEXT NOT NULL,
    account    TEXT NOT NULL,
    user       TEXT NOT NULL,
    partition  TEXT NOT NULL,
    valid_from INTEGER NOT NULL,
    valid_to   INTEGER NOT NULL,
    parent     TEXT NOT NULL,
    shares     INTEGER,          -- NULL is Slurm's "parent"
    options    TEXT NOT NULL,    -- JSON: the other sacctmgr options, by lower-case name
    PRIMARY KEY (cluster, account, user, partition, valid_from)
) STRICT, WITHOUT ROWID;

-- Clusters whose whole tree came from Slurm, so that it does not grow with the jobs that are loaded.
CREATE TABLE complete_trees (cluster TEXT PRIMARY KEY) STRICT;

CREATE TABLE qos (
    cluster TEXT NOT NULL,
    name    TEXT NOT NULL,
    options TEXT NOT NULL,
    PRIMARY KEY (cluster, name)
) STRICT;

CREATE TABLE members (
    username TEXT PRIMARY KEY,
    details  TEXT NOT NULL       -- JSON: site::members::Member
) STRICT;

CREATE TABLE awards (
    cluster    TEXT NOT NULL,
    account    TEXT NOT NULL,
    start      TEXT NOT NULL,
    details    TEXT NOT NULL, -- JSON
    PRIMARY KEY (cluster, account, start)
) STRICT;
