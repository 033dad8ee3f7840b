"""Reading the samples, and running the float model on them."""
