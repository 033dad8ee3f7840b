"""The scripts that write the example models in the folder above."""
