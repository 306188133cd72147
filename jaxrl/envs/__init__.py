"""Emulators, Gymnasium environments and toy tasks behind one step record."""
