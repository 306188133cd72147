"""Plots, videos and statistics, from plain data."""
