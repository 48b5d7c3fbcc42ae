"""What the hook does in each Python under `opsbuild run`. `start.py` begins it."""
