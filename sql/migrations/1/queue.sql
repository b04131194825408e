-- Jobs that wait, run or have just finished, as JSON.
CREATE TABLE queue_jobs (number INTEGER PRIMARY KEY, job TEXT NOT NULL) STRICT;

-- The script and environment of each submission, which an array's tasks share.
CREATE TABLE queue_payloads (number INTEGER PRIMARY KEY, payload TEXT NOT NULL) STRICT;

-- One row of JSON: the next job number, closed nodes, and when and in which boot the service last ran.
CREATE TABLE queue_state (id INTEGER PRIMARY KEY CHECK (id = 1), state TEXT NOT NULL) STRICT;

-- The most memory that a user's jobs of one name have used, for `queue.oversize`.
CREATE TABLE queue_peaks (
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    peak_bytes INTEGER NOT NULL,
    PRIMARY KEY (user, name)
) STRICT, WITHOUT ROWID;
