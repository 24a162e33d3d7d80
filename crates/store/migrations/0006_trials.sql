-- The whole trial of a test that is running. A row with only a token is placed as the run's plan says.
ALTER TABLE run_tests ADD COLUMN trial TEXT;
