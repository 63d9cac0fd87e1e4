"""Leases, and the probes that tell whether a device is idle."""
