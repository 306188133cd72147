"""Faster forms for a CPU. Only the layers reach them, and they change only the rounding."""
