"""Writing the quantized model, with weights that are fitted to the data."""
