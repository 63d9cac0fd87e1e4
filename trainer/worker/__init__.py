"""The process that trains and scores. Only `client` and `messages` load without torch."""
