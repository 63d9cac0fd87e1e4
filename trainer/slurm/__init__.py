"""Rounds as Slurm jobs. It needs the `slurm` extra."""
