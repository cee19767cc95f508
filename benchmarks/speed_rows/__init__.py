"""The rows of `speed.py`. Each benchmark takes a `BenchmarkContext` and yields lines of a Markdown table."""
