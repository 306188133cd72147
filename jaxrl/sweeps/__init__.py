"""Many runs as one experiment: their grid, folder, processes and report."""
