"""The sycophancy study: datasets, grading, evaluation, fitting, protocols and reporting."""
