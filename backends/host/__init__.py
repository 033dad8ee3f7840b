"""The native back end: loading compiled code into this process, and running it. Start at `executable.py`."""
