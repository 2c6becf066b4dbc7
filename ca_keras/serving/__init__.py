"""Export to TF Serving, and its verification."""
