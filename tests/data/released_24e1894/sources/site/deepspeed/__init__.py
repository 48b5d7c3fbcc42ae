"""A stand-in with the parts of DeepSpeed that opsbuild relies on."""
