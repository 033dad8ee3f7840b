"""From kernels to LLVM IR, and on to object code."""
