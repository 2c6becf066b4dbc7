"""What TFX's components take from this library. Only `evaluator` needs TFX installed."""
