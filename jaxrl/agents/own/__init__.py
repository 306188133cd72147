"""The bases of agents from outside the package, which write three functions and get the rest."""
