-- The alerts about nodes that a system's webhooks have been told of, and that are not over.
CREATE TABLE node_alerts (
    system TEXT PRIMARY KEY,
    raised TEXT NOT NULL
);
