"""A model as every analysis sees it: its operators, work, ports and labels, and a way to run it."""
