# PyTorch, for the benchmarks and the fixture scripts, and the tools that check those. Go's tests need none of it.
#   micromamba create -y -p .venv -f environment.yml
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu=2.13
  - numpy
  - safetensors
  - mypy=1.20
  - ruff=0.16
