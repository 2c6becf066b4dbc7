"""What the learners reach on Omniglot and on new people."""
