"""The `elver` command: parsing and printing only."""
