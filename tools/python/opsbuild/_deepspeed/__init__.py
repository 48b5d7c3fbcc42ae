"""Everything that is specific to DeepSpeed: reading its builders, serving its ops, and standing in for them."""

# The ops for which a bundled op of the same name can stand in, with the class name of each one's builder.
SUBSTITUTES = {
    "cpu_adagrad": "CPUAdagradBuilder",
    "cpu_adam": "CPUAdamBuilder",
    "cpu_lion": "CPULionBuilder",
    "fused_adam": "FusedAdamBuilder",
    "fused_lamb": "FusedLambBuilder",
    "fused_lion": "FusedLionBuilder",
    "utils": "UtilsBuilder",
}
