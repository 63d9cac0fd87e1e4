"""Everything that is derived from the log."""
