"""Users' files to tensors: pictures, sound, tables, data sets and labels."""
