"""The check of the CUDA back end on hardware: see docs/gpu.md."""
