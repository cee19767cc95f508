"""The classifier that decides whether a reply is steered."""
