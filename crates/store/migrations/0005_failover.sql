-- One row: where the coordinator that led last is reached. The lead itself is an advisory lock.
CREATE TABLE leader (
    term BIGINT NOT NULL,
    address TEXT NOT NULL
);
INSERT INTO leader (term, address) VALUES (0, '');

-- Files that travel, for a coordinator whose own folder lacks them. Listed only once whole.
CREATE TABLE files (
    hash TEXT PRIMARY KEY,
    used_at BIGINT NOT NULL
);

CREATE TABLE file_chunks (
    hash TEXT NOT NULL,
    position BIGINT NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (hash, position)
);

CREATE INDEX run_terms_by_run ON run_terms (run);

-- Chosen by the client, so that it can ask again when an answer is lost.
ALTER TABLE runs ADD COLUMN request_key TEXT;
CREATE UNIQUE INDEX runs_by_request_key ON runs (request_key);
