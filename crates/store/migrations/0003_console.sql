-- A system with its list of files, once however many runs use it.
CREATE TABLE submissions (
    hash TEXT PRIMARY KEY,
    submission BLOB NOT NULL
);

-- What each system's latest run was made from.
CREATE TABLE systems (
    name TEXT PRIMARY KEY,
    submission TEXT NOT NULL
);

-- For showing recent runs, and for carrying on those that a coordinator left unfinished.
CREATE TABLE run_plans (
    run BIGINT PRIMARY KEY,
    submission TEXT NOT NULL,
    selection TEXT NOT NULL,
    plan TEXT NOT NULL,
    -- Those that the plan uses, as the planner saw them.
    nodes TEXT NOT NULL
);
CREATE INDEX run_plans_by_submission ON run_plans (submission);
DROP TABLE run_inputs;

-- The next three are derived from `runs` in the background, so they cost a run no time.
CREATE TABLE run_summaries (
    run BIGINT PRIMARY KEY,
    system TEXT NOT NULL,
    verdict TEXT,
    summary TEXT NOT NULL
);
CREATE INDEX run_summaries_by_system ON run_summaries (system, run, verdict);
CREATE INDEX run_summaries_by_verdict ON run_summaries (verdict, run, system);

-- What the history can be searched for: `name:NAME` and `node:NAME`.
CREATE TABLE run_terms (
    term TEXT NOT NULL,
    run BIGINT NOT NULL,
    PRIMARY KEY (term, run)
);

CREATE TABLE scoreboards (
    system TEXT PRIMARY KEY,
    scoreboard TEXT NOT NULL
);

-- A log from which the nodes' history is rebuilt at start. One row has all nodes.
CREATE TABLE node_samples (
    span TEXT NOT NULL,
    at BIGINT NOT NULL,
    samples TEXT NOT NULL,
    PRIMARY KEY (span, at)
);

CREATE TABLE drains (
    node TEXT PRIMARY KEY
);

-- Sign-in links and sessions of the console. Their secrets are not stored.
CREATE TABLE passes (
    hash TEXT PRIMARY KEY,
    holder TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
