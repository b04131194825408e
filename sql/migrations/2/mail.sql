ALTER TABLE outbox ADD COLUMN html TEXT;
-- A user who gets a copy.
ALTER TABLE outbox ADD COLUMN copy_to TEXT;
-- waiting, sending, sent or parked.
ALTER TABLE outbox ADD COLUMN status TEXT NOT NULL DEFAULT 'waiting';
-- When it first may go, and when it is next tried.
ALTER TABLE outbox ADD COLUMN due INTEGER NOT NULL DEFAULT 0;
ALTER TABLE outbox ADD COLUMN next_try INTEGER NOT NULL DEFAULT 0;
ALTER TABLE outbox ADD COLUMN tries INTEGER NOT NULL DEFAULT 0;
-- Where it went, or why it has not.
ALTER TABLE outbox ADD COLUMN detail TEXT;
UPDATE outbox SET due = created, next_try = created;
CREATE INDEX outbox_by_status ON outbox (status, next_try);
CREATE INDEX outbox_by_sent ON outbox (sent) WHERE sent IS NOT NULL;

CREATE TABLE attachments (
    message INTEGER NOT NULL REFERENCES outbox,
    name    TEXT NOT NULL,
    bytes   BLOB NOT NULL,
    PRIMARY KEY (message, name)
) STRICT;
