-- The counts and shapes of business traffic that `observe` compares with.
CREATE TABLE baselines (
    system TEXT NOT NULL,
    component TEXT NOT NULL,
    -- The latest run that it has traffic of, which may have been removed since.
    run INTEGER NOT NULL,
    baseline TEXT NOT NULL,
    PRIMARY KEY (system, component)
);
