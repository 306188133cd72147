"""Faster forms for a CPU. Only `layers.Conv` reaches them, and they change only the rounding."""
