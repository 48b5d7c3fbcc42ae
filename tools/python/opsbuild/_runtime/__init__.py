"""The loader behind `opsbuild.load`: it reads a prefix, decides which build fits this process, and opens it.

Much of it has a twin in the command, because a job must not start the command. docs/architecture.md lists the pairs.
"""
