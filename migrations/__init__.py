"""The SQLite schema of a run."""
