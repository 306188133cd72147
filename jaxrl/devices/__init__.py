"""Devices and hosts: placing and compiling an agent, its memory, and tuning the process."""
