-- `owner` is the coordinator that serves from this home, or one embedded command.

-- The file that was last applied to the serving coordinator.
CREATE TABLE applied (
    system TEXT PRIMARY KEY,
    submission BLOB NOT NULL
);

-- The last state that passed, and the changes since that have not.
CREATE TABLE standings (
    system TEXT PRIMARY KEY,
    standing TEXT NOT NULL
);

-- The queue, and its recent past.
CREATE TABLE triggers (
    owner TEXT NOT NULL,
    id BIGINT NOT NULL,
    system TEXT NOT NULL,
    source TEXT NOT NULL,
    idempotency_key TEXT,
    request TEXT NOT NULL,
    -- Null while it waits.
    fate TEXT,
    run BIGINT,
    note TEXT,
    PRIMARY KEY (owner, id)
);
CREATE INDEX triggers_by_key ON triggers (idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE INDEX triggers_waiting ON triggers (owner, system) WHERE fate IS NULL;

-- What is to follow from the verdict of a system's current triggered run.
CREATE TABLE retests (
    owner TEXT NOT NULL,
    system TEXT NOT NULL,
    terms TEXT NOT NULL,
    PRIMARY KEY (owner, system)
);

-- What each watch last saw. `place` is a node, or empty where that does not matter.
CREATE TABLE sights (
    watch TEXT NOT NULL,
    place TEXT NOT NULL,
    parts TEXT NOT NULL,
    PRIMARY KEY (watch, place)
);

-- Webhooks and commands that have neither succeeded nor been given up.
CREATE TABLE deliveries (
    owner TEXT NOT NULL,
    run BIGINT NOT NULL,
    position BIGINT NOT NULL,
    delivery TEXT NOT NULL,
    PRIMARY KEY (run, position)
);
