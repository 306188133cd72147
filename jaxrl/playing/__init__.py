"""Trained weights at play: evaluation, videos, and a policy for one's own loop."""
