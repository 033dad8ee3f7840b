"""The compiler: steps and a target in; kernels, constants and offsets out. `pipeline.py` lists its passes.

It holds no addresses, reads no files and knows nothing of this process.
"""
