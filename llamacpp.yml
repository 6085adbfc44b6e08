# llama.cpp, which judges the GGUF files that the tests export. They skip it unless ZEROSHARD_LLAMA_CPP names this folder.
#   micromamba create -y -p .llamacpp -f llamacpp.yml
channels:
  - conda-forge
dependencies:
  - llama.cpp=9222=cpu*
