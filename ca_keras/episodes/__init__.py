"""Few-shot tasks, drawn from examples as a function of seed and step."""
