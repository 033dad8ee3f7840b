"""Writing a microcontroller's routines: one for each nest, from `tiles.py`, and the `driver.py` that calls them."""
