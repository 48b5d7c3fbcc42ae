"""Scripts that the command runs in the target Python. That may lack this package, so each finds it by its own path."""
