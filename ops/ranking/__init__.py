"""Operators that search, sort or suppress."""
