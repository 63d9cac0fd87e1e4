"""Event types, and the append-only log that stores them."""
