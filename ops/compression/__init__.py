"""Operators that unpack stored weights."""
