"""What operators ask of a run. Each command of the CLI calls one of these."""
