"""A microcontroller's routines: `tiles.py` writes one for each nest, and `driver.py` calls them."""
