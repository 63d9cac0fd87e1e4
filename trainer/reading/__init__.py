"""What the reading commands work out from a run. Nothing here takes a lock or writes."""
