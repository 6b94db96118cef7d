-- A decision store of schema version 1. Every later layad must open it, so this file never changes.
PRAGMA application_id = 1279351108;
PRAGMA user_version = 1;

CREATE TABLE records (seq INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;
CREATE TABLE memories (
    seq INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, at_ms INTEGER NOT NULL,
    model TEXT NOT NULL, decision TEXT, kind TEXT
) STRICT;
CREATE INDEX memories_by_age ON memories (at_ms);
CREATE TABLE tallies (
    model TEXT NOT NULL, kind TEXT NOT NULL, at_ms INTEGER NOT NULL, runs INTEGER NOT NULL, passes INTEGER NOT NULL,
    costs INTEGER NOT NULL, cost_sum REAL NOT NULL, timings INTEGER NOT NULL, seconds_sum REAL NOT NULL,
    PRIMARY KEY (model, kind)
) STRICT;

INSERT INTO records VALUES (1, '{"type":"decision","at":"2027-01-03T12:00:00Z","id":"dec_1","router":"auto","model":"small","chain":["small","large"],"label":null,"tags":[],"apply":true,"reason":"routed","rule":0,"kind":"code","answers":{},"truncated":false,"latency_ms":1.5,"input_tokens":12,"chosen":{"model":"small","price":{"input":1.0,"output":10.0}},"default":{"model":"large","price":{"input":5.0,"output":50.0}}}');
INSERT INTO records VALUES (2, '{"type":"outcome","at":"2027-01-03T12:00:02Z","decision":"dec_1","model":"small","kind":"code","ok":true,"passed":null,"cost":null,"seconds":2.0,"usage":{"input_tokens":1000,"output_tokens":100},"price":{"input":1.0,"output":10.0}}');

-- The decision `dec_1`, and the conversation whose one message is "List the files".
INSERT INTO memories VALUES (1, x'3335e8dd7d63982606dc7d8ecfabb87060ba306049eb6ac2740c8573a648b663', 1798977600000, 'small', 'dec_1', 'code');
INSERT INTO memories VALUES (2, x'b6c355e6d541df2aee1b7f87c6b2876841b22d0d318a911b72b179ee26b5ddc4', 1798977600000, 'small', 'dec_1', 'code');

INSERT INTO tallies VALUES ('small', 'code', 1798977600000, 5, 4, 0, 0.0, 0, 0.0);
