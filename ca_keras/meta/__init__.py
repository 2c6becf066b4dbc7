"""The learners, the context adversary and the adapted predictor."""
