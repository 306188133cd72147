"""The loop, the run folder, checkpoints and evaluation, for any agent."""
