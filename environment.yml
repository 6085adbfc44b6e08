# PyTorch and its kin, for the Python package, the benchmarks, the fixture scripts and the tests that compare with them,
# and the tools that check those.
# Go's tests skip the comparisons unless ZEROSHARD_PYTHON names this environment's python.
#   micromamba create -y -p .venv -f environment.yml
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu=2.13
  - torchvision=0.28=cpu*
  - timm=1.0
  - pillow=12
  - numpy
  - safetensors
  - transformers=5.17
  - tokenizers=0.23
  - huggingface_hub=1.32
  - peft=0.18
  - accelerate=1.13
  - lightning=2.6
  - datasets=5
  - jinja2=3.1
  - pyarrow=25
  - pip
  - hatchling=1
  - pytest=9
  - mypy=1.20
  - ruff=0.16
  - golangci-lint=2.12
  - pip:
      - trl==1.21.0
      - bitsandbytes==0.51.0 # the judge of NF4
      - expecttest==0.3.0 # for PyTorch's own cases of optimizers
