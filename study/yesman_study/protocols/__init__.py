"""The study protocols, and `run.run_study`, which runs one and writes its results."""
