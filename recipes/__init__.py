"""What is trained: the recipe interface, spec and state, and the parser."""
