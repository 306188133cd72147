"""One ring of single frames, and the samplers over it."""
