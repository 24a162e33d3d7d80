-- The authority, tokens (as hashes) and nodes, each as JSON.
CREATE TABLE access (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    -- Of the last change, so that each coordinator reads only what is new to it.
    revision BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX access_changes ON access (revision);

-- One row. Its lock puts all changes in one order.
CREATE TABLE access_revision (revision BIGINT NOT NULL);
INSERT INTO access_revision (revision) VALUES (0);

CREATE TABLE audit (
    -- Microseconds since 1970.
    recorded_at BIGINT NOT NULL,
    entry TEXT NOT NULL
);
CREATE INDEX audit_by_time ON audit (recorded_at);
