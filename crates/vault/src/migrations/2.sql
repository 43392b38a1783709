ALTER TABLE alerts ADD COLUMN is_unwatched INTEGER NOT NULL DEFAULT 0;

-- The latest job of each capture that a config file lists.
CREATE TABLE listed_captures (task TEXT PRIMARY KEY, job INTEGER NOT NULL) WITHOUT ROWID;
