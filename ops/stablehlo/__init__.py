"""The StableHLO operators that JAX and PyTorch exports leave in a model."""
