"""Flax modules, behind plain functions of explicit weights."""
