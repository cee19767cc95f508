"""Hugging Face Hub support: downloading vectors, publishing them and rendering the model card."""
