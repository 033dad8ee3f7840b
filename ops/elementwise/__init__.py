"""Operators whose every output element is a formula of the input elements at its place."""
