-- Values of the model are stored as JSON, in the form that `--json` prints.

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    system TEXT NOT NULL,
    -- The lock file of the process that drives the run, while it goes on.
    owner TEXT,
    stop_requested INTEGER NOT NULL DEFAULT 0,
    verdict TEXT,
    -- As it began, until it ends; then whole.
    run TEXT NOT NULL
);
CREATE INDEX runs_going_on ON runs (owner) WHERE verdict IS NULL;

-- What a restarted coordinator needs to carry a run on. Removed when the run ends.
CREATE TABLE run_inputs (
    run INTEGER PRIMARY KEY REFERENCES runs (id),
    submission BLOB NOT NULL,
    plan TEXT NOT NULL
);

-- The tests that have started, of runs that go on.
CREATE TABLE run_tests (
    run INTEGER NOT NULL REFERENCES runs (id),
    position INTEGER NOT NULL,
    token TEXT,
    event TEXT NOT NULL,
    PRIMARY KEY (run, position)
);

CREATE TABLE marks (
    system TEXT NOT NULL,
    component TEXT NOT NULL,
    -- Empty for a dirty mark.
    hop_end TEXT NOT NULL,
    mark TEXT NOT NULL,
    PRIMARY KEY (system, component, hop_end)
);

CREATE TABLE learned (
    system TEXT NOT NULL,
    test TEXT NOT NULL,
    learned TEXT NOT NULL,
    PRIMARY KEY (system, test)
);
