"""What the passes work on: nests of loops, the tracers that write them, and the kernels that they become."""
