"""Starting a run, its one loop, and the callbacks beside it."""
