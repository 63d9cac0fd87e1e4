"""The jobs of the command recipe, whose trainer is another program."""
