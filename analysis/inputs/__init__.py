"""From what users have (files, literals, arrays or nothing at all) to a model's input tensors."""
