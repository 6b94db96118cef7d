-- Version 1 of the decision store. It holds no text of a prompt or a reply.

-- Decisions and outcomes in the order they were written; `body` is the line that `layad route --log` prints.
CREATE TABLE records (
    seq INTEGER PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

-- The model that last answered a conversation, a stored response or a decision, under a SHA-256 key.
CREATE TABLE memories (
    seq INTEGER PRIMARY KEY,
    key BLOB NOT NULL UNIQUE,
    at_ms INTEGER NOT NULL,
    model TEXT NOT NULL,
    decision TEXT,
    kind TEXT
) STRICT;
CREATE INDEX memories_by_age ON memories (at_ms);

-- Running sums of reported outcomes, which outlive their records. `kind` is empty where none was known.
CREATE TABLE tallies (
    model TEXT NOT NULL,
    kind TEXT NOT NULL,
    at_ms INTEGER NOT NULL,
    runs INTEGER NOT NULL,
    passes INTEGER NOT NULL,
    costs INTEGER NOT NULL,
    cost_sum REAL NOT NULL,
    timings INTEGER NOT NULL,
    seconds_sum REAL NOT NULL,
    PRIMARY KEY (model, kind)
) STRICT;
