#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh core|cluster|channel [SECONDS] [LIBFUZZER_OPTION...]
#
# Builds one fuzz target with libFuzzer, ASan and UBSan in build-fuzz/, and runs it: for 600 seconds
# by default, and not at all for 0. The corpus, and any input that fails, stay in that folder.
# It needs `tools/dev setup` and clang 16 or later (apt: clang-19 libclang-rt-19-dev llvm-19).
# FUZZ_CXX names the compiler, and CMAKE_BUILD_PARALLEL_LEVEL limits the build's jobs.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

if [[ ! ${1:-} =~ ^(core|cluster|channel)$ || ! ${2:-600} =~ ^[0-9]+$ ]]; then
  sed -n '2,/^set /s/^# \?//p' tests/fuzz/run.sh >&2
  exit 2
fi
readonly target=$1 seconds=${2:-600} build=build-fuzz

compiler=${FUZZ_CXX:-$(compgen -c clang++- | grep -E '^clang\+\+-(1[6-9]|[2-9][0-9])$' |
  sort -V | tail -n 1 || true)}
if [[ -z $compiler ]]; then
  echo "run.sh: install clang-19 and libclang-rt-19-dev, or set FUZZ_CXX" >&2
  exit 1
fi

# nvcc must be found, but compiles nothing here.
cmake -S . -B $build -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_CXX_COMPILER="$compiler" -DCMAKE_C_COMPILER="${compiler/clang++/clang}" \
  -DCMAKE_CXX_FLAGS_RELEASE="-O1 -g1 -DNDEBUG -D_GLIBCXX_ASSERTIONS" \
  -DSYMM_SANITIZE=address,undefined,fuzzer-no-link
cmake --build $build --target "${target}_fuzzer"
((seconds > 0)) || exit 0

mkdir -p "$build/corpus/$target"
exec "$build/test/${target}_fuzzer" "$build/corpus/$target" -max_total_time="$seconds" \
  -max_len=2048 -len_control=0 -timeout=30 -print_final_stats=1 \
  -artifact_prefix="$build/$target-" "${@:3}"
