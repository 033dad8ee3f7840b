"""Operators that move, repeat or frame values without changing them."""
