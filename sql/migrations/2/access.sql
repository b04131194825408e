-- Tokens, sign-in links and browser sessions. Only the SHA-256 of each secret is kept.
CREATE TABLE credentials (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    hash    BLOB NOT NULL UNIQUE,
    kind    TEXT NOT NULL,
    user    TEXT NOT NULL,
    name    TEXT NOT NULL,
    created INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    revoked INTEGER
) STRICT;

-- People who act for a PI.
CREATE TABLE delegates (pi TEXT NOT NULL, user TEXT NOT NULL, PRIMARY KEY (user, pi)) STRICT;
