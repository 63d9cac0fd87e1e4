"""What the reading commands work out from a run. Nothing here writes, or waits for a lock."""
