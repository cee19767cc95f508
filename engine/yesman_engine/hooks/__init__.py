"""Forward hooks that apply edits inside a caller's own forward passes."""
