# NVIDIA's headers and compiler, for testing the CUDA back end with no GPU: see docs/gpu.md.
#   micromamba create -y --no-deps -p .cuda -f cuda.yml
channels:
  - conda-forge
dependencies:
  - cuda-nvrtc=13.0
  - cuda-nvrtc-dev=13.0
  - cuda-cudart-dev_linux-64=13.0
  - cuda-crt-dev_linux-64=13.0
  - cuda-cccl_linux-64=13.0
  - libcublas-dev=13.1
  - nccl=2.29
