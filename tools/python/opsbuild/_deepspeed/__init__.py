"""Everything that is specific to DeepSpeed: reading its builders, serving its ops, and standing in for them."""
