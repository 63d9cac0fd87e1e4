"""The controller: its decisions and their effects."""
