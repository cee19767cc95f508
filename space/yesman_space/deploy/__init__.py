"""Hugging Face Spaces: building the bundle of files, uploading it, and running it there."""
