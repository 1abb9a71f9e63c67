#!/bin/sh
# Succeeds if the hardware tests can be built and run here. Otherwise prints what is lacking.
if ! nvidia-smi -L 2>/dev/null | grep -q '^GPU '; then
    echo "nvidia-smi finds no NVIDIA GPU"
    exit 1
fi
for nvcc in "${CUDACXX:-nvcc}" /usr/local/cuda/bin/nvcc; do
    command -v "$nvcc" >/dev/null && exit 0
done
echo "there is no nvcc; install the CUDA toolkit, or name its nvcc in CUDACXX"
exit 1
