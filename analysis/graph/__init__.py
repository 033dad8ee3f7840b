"""A model as every analysis sees it: its operators, their work, and a way to run it."""
