"""Loading and inspection of a model and its chat template."""
