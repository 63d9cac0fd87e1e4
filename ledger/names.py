"""Names that every user of a machine must agree on. This module loads nothing else."""

CPU = "cpu"
DEVICE_PATTERN = r"^(cpu|GPU-[0-9A-Za-z-]+)$"
# Writable by everyone on every distribution, and a PAUSE file there survives a reboot.
DEFAULT_LEASE_DIR = "/var/tmp/elver"
