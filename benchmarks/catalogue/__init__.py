"""The product catalogue: its accuracy, its decisions, and its cost at a warehouse's size."""
