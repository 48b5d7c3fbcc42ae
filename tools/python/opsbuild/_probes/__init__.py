"""Scripts that run in a child process. They import nothing from this package by name, since the target may lack it."""
