"""Advantage actor-critic: A2C, PPO and their asynchronous form."""
