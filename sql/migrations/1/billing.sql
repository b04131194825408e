-- A part of one person's fee for one year that is not charged. With a PI, that PI has dropped them.
CREATE TABLE reductions (
    user       TEXT NOT NULL,
    year       INTEGER NOT NULL,
    pi         TEXT NOT NULL,
    percent    TEXT NOT NULL,
    granted_by TEXT NOT NULL,
    reason     TEXT NOT NULL,
    PRIMARY KEY (user, year, pi)
) STRICT;

-- The fee settings, as JSON, under which a year was first invoiced. They hold for that year for good.
CREATE TABLE fee_years (year INTEGER PRIMARY KEY, settings TEXT NOT NULL) STRICT;

-- Amounts taken off a charge for good. Money is in cents throughout.
CREATE TABLE write_offs (charge TEXT NOT NULL, amount INTEGER NOT NULL, granted_by TEXT NOT NULL, reason TEXT NOT NULL) STRICT;

-- An invoice, or with `corrects`, a credit note. It has a number once it is issued.
CREATE TABLE invoices (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    pi          TEXT NOT NULL,
    month       TEXT NOT NULL,
    corrects    INTEGER REFERENCES invoices,
    drafted     INTEGER NOT NULL,
    approval    TEXT,
    number      INTEGER,
    issued_on   TEXT,
    due_on      TEXT,
    subtotal    INTEGER NOT NULL,
    tax         INTEGER NOT NULL,
    letterhead  TEXT              -- JSON: the parties, currency and tax as they were on the day of issue
) STRICT;
CREATE UNIQUE INDEX invoice_numbers ON invoices (corrects IS NULL, number);
CREATE INDEX credit_notes ON invoices (corrects) WHERE corrects IS NOT NULL;

CREATE TABLE invoice_lines (
    invoice     INTEGER NOT NULL REFERENCES invoices ON DELETE CASCADE,
    position    INTEGER NOT NULL,
    charge      TEXT NOT NULL,    -- names what is charged for, the same on every run
    description TEXT NOT NULL,
    basis       TEXT NOT NULL,
    amount      INTEGER NOT NULL, -- below zero on a credit note
    query       TEXT,
    PRIMARY KEY (invoice, position)
) STRICT, WITHOUT ROWID;

-- Double entry: the postings of an entry add up to zero, with debits above zero.
CREATE TABLE ledger (
    entry   INTEGER NOT NULL,
    date    TEXT NOT NULL,
    invoice INTEGER NOT NULL REFERENCES invoices,
    account TEXT NOT NULL,
    amount  INTEGER NOT NULL,
    memo    TEXT NOT NULL
) STRICT;
CREATE INDEX ledger_entries ON ledger (entry);
CREATE INDEX ledger_invoices ON ledger (invoice);

-- Numbers that were given out after a backup was made, and so are missing from the restored directory.
CREATE TABLE lost_numbers (is_invoice INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL) STRICT;

CREATE TRIGGER issued_stays BEFORE UPDATE ON invoices WHEN old.number IS NOT NULL
BEGIN SELECT raise(ABORT, 'an issued invoice never changes'); END;
CREATE TRIGGER issued_is_kept BEFORE DELETE ON invoices WHEN old.number IS NOT NULL
BEGIN SELECT raise(ABORT, 'an issued invoice never changes'); END;
CREATE TRIGGER issued_lines_stay BEFORE UPDATE ON invoice_lines WHEN (SELECT number FROM invoices WHERE id = old.invoice) IS NOT NULL
BEGIN SELECT raise(ABORT, 'an issued invoice never changes'); END;
CREATE TRIGGER issued_lines_are_kept BEFORE DELETE ON invoice_lines WHEN (SELECT number FROM invoices WHERE id = old.invoice) IS NOT NULL
BEGIN SELECT raise(ABORT, 'an issued invoice never changes'); END;
CREATE TRIGGER ledger_stays BEFORE UPDATE ON ledger BEGIN SELECT raise(ABORT, 'the ledger only grows'); END;
CREATE TRIGGER ledger_is_kept BEFORE DELETE ON ledger BEGIN SELECT raise(ABORT, 'the ledger only grows'); END;
