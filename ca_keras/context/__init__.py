"""All that context labels change in training: the plan, and the methods that it chooses among."""
