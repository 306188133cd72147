"""A whole experiment's settings, as flags, files and presets give them."""
