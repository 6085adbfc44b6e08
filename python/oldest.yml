# The oldest Python and PyTorch that the package allows, for the tests that need no other framework.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch-cpu=2.9.1
  - numpy
  - safetensors
  - pytest=9
