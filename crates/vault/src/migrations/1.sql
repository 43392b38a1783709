-- PostgreSQL gets this through `dialect::schema`.
CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO counters VALUES
    ('letters', 0),     -- ever taken in, and so also the last id
    ('pruned', 0),
    ('changes', 0),     -- to what classes are formed from
    ('classified', 0),  -- `changes` when they were last formed
    ('classified_through', 0),
    ('classified_at', 0),
    ('rules', 0);       -- a hash of the grouping rules that all letters were fingerprinted with

CREATE TABLE sources (
    id INTEGER PRIMARY KEY,
    broker TEXT NOT NULL, address TEXT NOT NULL, vhost TEXT NOT NULL, queue TEXT NOT NULL,
    deepest_peek INTEGER NOT NULL DEFAULT 0,
    UNIQUE (queue, vhost, broker, address)
);

CREATE TABLE fingerprints (
    id INTEGER PRIMARY KEY,
    source INTEGER NOT NULL, digest BLOB NOT NULL, origin TEXT, reason TEXT NOT NULL, class TEXT,
    UNIQUE (source, digest)
);
CREATE INDEX fingerprints_by_class ON fingerprints (class);
CREATE INDEX fingerprints_by_origin ON fingerprints (origin); -- SQLite only: an origin can outgrow an index entry
CREATE TABLE fingerprint_texts (fingerprint INTEGER PRIMARY KEY, json TEXT NOT NULL);

-- Answers counts without reading letters. `first_id` is exact; the other bounds may be loose.
CREATE TABLE tallies (
    fingerprint INTEGER NOT NULL, state INTEGER NOT NULL, letters INTEGER NOT NULL,
    first_id INTEGER NOT NULL, last_id INTEGER NOT NULL, first_death INTEGER NOT NULL, last_death INTEGER NOT NULL,
    PRIMARY KEY (fingerprint, state)
) WITHOUT ROWID;

CREATE TABLE classes (id TEXT PRIMARY KEY, reason TEXT NOT NULL, description TEXT NOT NULL);
CREATE INDEX classes_by_reason ON classes (reason);
CREATE TABLE notes (class TEXT PRIMARY KEY, text TEXT NOT NULL);

-- Many messages to a row, so that changing a letter's state never rewrites its bytes.
CREATE TABLE chunks (id INTEGER PRIMARY KEY, records BLOB NOT NULL);
/* ALTER TABLE chunks ALTER records SET STORAGE EXTERNAL; */

CREATE TABLE letters (
    id INTEGER PRIMARY KEY,
    fingerprint INTEGER NOT NULL, state INTEGER NOT NULL,
    chunk INTEGER NOT NULL, start INTEGER NOT NULL, size INTEGER NOT NULL,
    nonce INTEGER NOT NULL, captured_at INTEGER NOT NULL, died_at INTEGER NOT NULL,
    message_key INTEGER,                  -- a hash of the message id
    imported_as INTEGER,                  -- its id in the vault that first took it
    revision INTEGER NOT NULL DEFAULT 0,
    job INTEGER,                          -- the last that set out to send it
    archived_from INTEGER
);
-- With room for a second version of each row, a change of state touches no index.
/* ALTER TABLE letters SET (fillfactor = 48); */
CREATE INDEX letters_by_fingerprint ON letters (fingerprint /*, id */);
-- Message ids are random, so one index over them all would have every page rewritten by every commit.
-- Divided by age, a commit touches only the newest part, and a look-up probes each part.
CREATE INDEX letters_by_message ON letters ((id >> 14), message_key) WHERE message_key IS NOT NULL;
CREATE INDEX letters_by_import ON letters (imported_as, nonce) WHERE imported_as IS NOT NULL;

CREATE TABLE revisions (
    letter INTEGER NOT NULL, number INTEGER NOT NULL, made_at INTEGER NOT NULL,
    properties BLOB NOT NULL, body BLOB NOT NULL,
    PRIMARY KEY (letter, number)
);

-- A letter that is the next life of one that was replayed or restored by `job`.
CREATE TABLE lives (letter INTEGER PRIMARY KEY, earlier INTEGER NOT NULL, restored INTEGER NOT NULL, job INTEGER);
CREATE INDEX lives_by_earlier ON lives (earlier);
CREATE INDEX lives_by_job ON lives (job);

-- Batches whose acks the broker may not have applied, and the arrivals that matched their letters.
CREATE TABLE unsettled (first_letter INTEGER PRIMARY KEY, last_letter INTEGER NOT NULL, source INTEGER NOT NULL, job INTEGER NOT NULL);
CREATE TABLE twins (letter INTEGER PRIMARY KEY, twin INTEGER NOT NULL);
CREATE INDEX twins_by_twin ON twins (twin);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL, title TEXT NOT NULL, actor TEXT NOT NULL, state TEXT NOT NULL, request TEXT,
    fence INTEGER NOT NULL, started_at INTEGER NOT NULL, ended_at INTEGER, report TEXT NOT NULL
);
CREATE TABLE job_plans (job INTEGER PRIMARY KEY, json TEXT NOT NULL);

CREATE TABLE history (
    id INTEGER PRIMARY KEY,
    at INTEGER NOT NULL, actor TEXT NOT NULL, action TEXT NOT NULL, detail TEXT NOT NULL, outcome TEXT NOT NULL, job INTEGER
);
CREATE INDEX history_by_job ON history (job) WHERE job IS NOT NULL;

-- Tokens, sign-in links and sessions, by the hash of their secret. A session ends with the token that began it.
CREATE TABLE credentials (
    hash TEXT PRIMARY KEY,
    kind TEXT NOT NULL, name TEXT NOT NULL, role TEXT NOT NULL, parent TEXT, created_at INTEGER NOT NULL, expires_at INTEGER
) WITHOUT ROWID;
CREATE UNIQUE INDEX tokens_by_name ON credentials (name) WHERE kind = 'token';

-- API requests by their idempotency key. `answer` is null while the first is under way.
CREATE TABLE requests (key TEXT PRIMARY KEY, digest TEXT NOT NULL, at INTEGER NOT NULL, answer TEXT) WITHOUT ROWID;

-- From here on, `broker` is a watched broker's key: its address and vhost.
CREATE TABLE periods (
    id INTEGER PRIMARY KEY,
    series INTEGER NOT NULL, began INTEGER NOT NULL, length INTEGER NOT NULL,
    enqueued INTEGER, completed INTEGER, redelivered INTEGER, dead_lettered INTEGER, expired INTEGER, departures INTEGER,
    depth INTEGER, in_flight INTEGER, prefetch INTEGER, consumers INTEGER, oldest_seconds INTEGER
);
CREATE INDEX periods_by_series ON periods (series /*, id */);
CREATE TABLE series (id INTEGER PRIMARY KEY, broker TEXT NOT NULL, queue TEXT NOT NULL, UNIQUE (broker, queue));
CREATE TABLE broker_figures (broker TEXT NOT NULL, at INTEGER NOT NULL, json TEXT NOT NULL, PRIMARY KEY (at, broker)) WITHOUT ROWID;
CREATE TABLE habits (broker TEXT NOT NULL, queue TEXT NOT NULL, json TEXT NOT NULL, PRIMARY KEY (broker, queue)) WITHOUT ROWID;
-- The empty class marks that a broker has been watched before.
CREATE TABLE seen_classes (broker TEXT NOT NULL, class TEXT NOT NULL, at INTEGER NOT NULL, PRIMARY KEY (broker, class)) WITHOUT ROWID;
CREATE TABLE peeked_budgets (source INTEGER PRIMARY KEY, at INTEGER NOT NULL, remaining INTEGER NOT NULL, most INTEGER NOT NULL);

CREATE TABLE alerts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    broker TEXT NOT NULL, name TEXT NOT NULL, vhost TEXT NOT NULL,
    kind TEXT NOT NULL, queue TEXT, class TEXT, summary TEXT NOT NULL, next TEXT NOT NULL,
    since INTEGER NOT NULL, fired_at INTEGER NOT NULL, resolved_at INTEGER
);
CREATE INDEX alerts_by_end ON alerts (resolved_at);
-- A row says that the receiver has been told of the firing.
CREATE TABLE deliveries (alert INTEGER NOT NULL, receiver TEXT NOT NULL, is_closed INTEGER NOT NULL, PRIMARY KEY (alert, receiver)) WITHOUT ROWID;
CREATE INDEX open_deliveries ON deliveries (receiver) WHERE is_closed = 0;
CREATE TABLE silences (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT, broker TEXT, queue TEXT, until INTEGER NOT NULL, reason TEXT NOT NULL
);

-- Jobs that a server runs, which any other on the same vault takes over.
CREATE TABLE served_jobs (job INTEGER PRIMARY KEY, broker TEXT NOT NULL);
