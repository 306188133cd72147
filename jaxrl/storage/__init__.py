"""The run folder on disk: logs, snapshots and arrays."""
