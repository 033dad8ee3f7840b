"""Decoding the files that users have: C arrays, NumPy's arrays, pictures, numbers and text."""
