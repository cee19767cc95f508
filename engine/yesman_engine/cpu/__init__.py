"""CPU fast paths. They use private torch APIs, and fall back to plain layers where those are unavailable."""
