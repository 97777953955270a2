#!/usr/bin/env bash
# Installs symm, moves the tree, and builds and runs the examples against it outside the checkout.
# Usage: install_test.sh SOURCE_DIR BUILD_DIR
set -euo pipefail

work=$(mktemp -d)
export TMPDIR=$work
unset SYMM_RUNTIME_DIR SYMM_DAEMON LD_LIBRARY_PATH
prefix="$work/moved tree"
daemon=
trap '[ -z "$daemon" ] || kill "$daemon"; rm -rf "$work"' EXIT
fail() { echo "FAILED: $*" >&2; exit 1; }

cmake --install "$2" --prefix "$work/installed" --strip >/dev/null
mv "$work/installed" "$prefix"
cp -r "$1/examples" "$work/examples"
cd "$work"

! grep -rlF -e "$1" -e "$2" "$prefix/lib/cmake" "$prefix/lib/pkgconfig" "$prefix/include" ||
  fail "the tree names the checkout"
exported=$(nm -D --defined-only "$prefix"/lib/libsymm{,_gemm}.so | awk 'NF == 3 && $2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort)
declared=$(grep -ohP 'SYMM_API [^(]*\b\Ksymm_\w+(?=\()' "$prefix"/include/symm/*.h | sort)
diff <(echo "$exported") <(echo "$declared") || fail "libsymm must export the C ABI and nothing else"
needed=$(ldd "$prefix"/lib/libsymm{,_gemm}.so "$prefix/bin/symmd" "$prefix/bin/symmctl")
! grep -E 'libcuda|libcublas|not found' <<<"$needed" || fail "a binary needs CUDA, or a missing library"
if [ -d "$prefix/lib/symm" ]; then
  ! grep -E 'grpc|absl|protobuf|spdlog|prometheus|re2' <<<"$needed" | grep -vF "$prefix" ||
    fail "a bundled library comes from the system"
fi

cmake -S examples -B built -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
cmake --build built >/dev/null
# pkg-config's output cannot carry a space in a path.
ln -s "$prefix" linked
read -ra flags <<<"$(PKG_CONFIG_PATH=$work/linked/lib/pkgconfig pkg-config --cflags --libs symm)"
cc -std=c99 -pedantic -Wall -Werror examples/peer_table.c "${flags[@]}" -Wl,-rpath,"$prefix/lib" -o peer_table

# Unless there is a system daemon to keep clear of, the library must find the moved symmd by itself.
if [ -e /run/symm ]; then
  export SYMM_RUNTIME_DIR=$work/run
  "$prefix/bin/symmd" --detach --idle-exit 30s
fi
output=$("$prefix/bin/symmctl" run -n 3 -- ./peer_table)
daemon=$("$prefix/bin/symmctl" status | awk '$1 == "pid" { print $2 }')
grep -qx 'rank 2 read 100 from rank 0' <<<"$output" || fail "peer_table printed: $output"
[ "$(readlink "/proc/$daemon/exe")" = "$(realpath "$prefix")/bin/symmd" ] || fail "another symmd was started"
output=$("$prefix/bin/symmctl" run -n 2 -- built/all_reduce)
grep -q '16777216 .* correct on every rank' <<<"$output" || fail "all_reduce printed: $output"

cat >id.c <<'END'
#include <dlfcn.h>
int main(void) {
  char id[128];
  return ((int (*)(char*))dlsym(dlopen("libnccl.so.2", RTLD_NOW), "ncclGetUniqueId"))(id);
}
END
cc id.c -o id
"$prefix/bin/symmctl" run --nccl -- ./id || fail "the moved libnccl made no ID"
