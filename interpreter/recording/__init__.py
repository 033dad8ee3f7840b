"""Turning a graph into steps: each operator goes through Prepare and Eval. Start at `recorder.py`."""
