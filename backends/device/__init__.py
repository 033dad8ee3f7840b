"""A program as a microcontroller's object or C file, with its header. Start at `firmware.py`."""
