"""Serves what other run-time compilers have made. contract.py says what an adapter for such a tool does."""
