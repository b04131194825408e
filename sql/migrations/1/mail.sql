-- Finished messages. Nothing leaves until the site turns delivery on.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY,
    -- What the message is about. A second one with the same key is dropped.
    key TEXT NOT NULL UNIQUE,
    created INTEGER NOT NULL,
    user TEXT NOT NULL,
    -- NULL for the user's own address.
    address TEXT,
    subject TEXT NOT NULL,
    body TEXT NOT NULL,
    sent INTEGER
) STRICT;
