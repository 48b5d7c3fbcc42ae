"""The wheels of `opsbuild wheel` and `run --wheels`. The command judges them, and these modules do the rest."""
