"""Choosing how each nest runs: its vectors, its register tile and the layout of its weights."""
