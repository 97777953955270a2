#!/bin/bash
# Usage: tests/bench/serving/build.sh FOLDER
#
# Downloads the peers' released packages into FOLDER, and builds FOLDER/libpeers.so for sm_90 from
# their unchanged headers. Needs nvcc, and a `python` that has torch, which vLLM's setup.py imports.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?name a folder to build in}"
cd "$1"

download() {
  local vllm=0.36.0
  python -m pip download --quiet --no-deps --only-binary=:all: --python-version 3.12 \
    --platform manylinux_2_34_x86_64 --platform manylinux_2_28_x86_64 \
    sglang==1.0.1 flashinfer-python==0.7.8.post1 apache-tvm-ffi==0.1.11
  unzip -qo sglang-*.whl 'sglang/kernels/jit/*'
  unzip -qo flashinfer_python-*.whl 'flashinfer/data/include/*'
  unzip -qo apache_tvm_ffi-*.whl 'tvm_ffi/include/*'
  # vLLM's wheel has no headers. pip runs the source archive's setup.py, but only for its metadata.
  python -m pip install --quiet --upgrade --target tools setuptools-scm setuptools-rust wheel
  VLLM_TARGET_DEVICE=empty VLLM_VERSION_OVERRIDE=$vllm PYTHONPATH=$PWD/tools \
    python -m pip download --quiet --no-deps --no-binary vllm --no-build-isolation "vllm==$vllm"
  tar xzf vllm-*.tar.gz --strip-components=1 --wildcards '*/csrc/*'
}

[[ -d csrc ]] || download
nvcc -c -std=c++20 -O3 -DNDEBUG -use_fast_math --expt-relaxed-constexpr -w \
  -gencode arch=compute_90a,code=sm_90a -Xcompiler -fPIC \
  -DSGL_CUDA_ARCH=900 -DFLASHINFER_ENABLE_{F16,BF16,FP8_E4M3,FP8_E5M2} \
  -Iflashinfer/data/include -Icsrc -Isglang/kernels/jit/{include,csrc} -Itvm_ffi/include \
  -I"$here/../../.." "$here/support.cu" "$here"/peers/*.cu
nvcc -shared -o libpeers.so -Xlinker -s,--no-undefined,--as-needed,--exclude-libs,ALL ./*.o
