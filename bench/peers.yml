# What the benchmarks need besides environment.yml. bench/run adds pyautoattack, and DeepSpeed, which builds against that PyTorch.
channels:
  - conda-forge
dependencies:
  - libopenblas=0.3=openmp*
  - pytorch=*=cpu_mkl*
  - matplotlib-base=3.10
