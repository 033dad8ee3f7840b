"""The compiler: steps and a target in; kernels, constants and offsets out.

`host_pipeline.py` lists its passes for the host, and `device_pipeline.py` those for a microcontroller.
It holds no addresses, reads no files and knows nothing of this process.
"""
