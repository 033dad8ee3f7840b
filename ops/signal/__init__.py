"""Audio front ends and Fourier transforms."""
