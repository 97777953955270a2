#!/usr/bin/env bash
# Builds the .deb, unpacks it, and checks what it carries against its own programs.
# Usage: package_test.sh BUILD_DIR
set -euo pipefail

command -v dpkg-shlibdeps >/dev/null || exit 77
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
fail() { echo "FAILED: $*" >&2; exit 1; }
unset SYMM_RUNTIME_DIR LD_LIBRARY_PATH

cpack --config "$1/CPackConfig.cmake" -B "$work" >/dev/null
cd "$work"
dpkg-deb --raw-extract symm_*.deb root
PATH=$work/root/usr/bin:$PATH

grep -q '^Depends:.*libgrpc' root/DEBIAN/control || fail "it does not depend on gRPC"
[ ! -e root/usr/lib/symm ] || fail "it carries libraries of the distribution"
[ -f "root$(<root/DEBIAN/conffiles)" ] || fail "its conffile is missing"

defaults=$(symmd --check-config --config /dev/null | tail -n +2)
diff <(sed -n 's/^#\([a-z]\)/\1/p' root/etc/symm/symmd.conf) - <<<"$defaults" ||
  fail "symmd.conf does not show the defaults"
diff <(symmd --check-config --config root/etc/symm/symmd.conf | tail -n +2) - <<<"$defaults"

manual() { zcat root/usr/share/man/man?/"$1".?.gz | sed 's/\\-/-/g'; }
while read -r key _ value; do
  grep -A 3 -F "\"$key = \"" <<<"$(manual symmd.conf)" | grep -qF "Default: $value" ||
    fail "symmd.conf(5) lacks $key, or its default"
  grep -qF "| \`$key\` | \`$value\` |" root/usr/share/doc/symm/operations.md ||
    fail "operations.md lacks $key, or its default"
done <<<"$defaults"

# shellcheck source=/dev/null
source root/usr/share/bash-completion/completions/symmctl
# The last argument is the word being typed.
completions() {
  # shellcheck disable=SC2034  # The completion function reads them.
  local COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMPREPLY=()
  _symm_complete "$1" "${@: -1}" "${@: -2:1}" || true
  echo "${COMPREPLY[*]}"
}
completes() {
  [ "$(completions "${@:2}")" = "$1" ] || fail "'${*:2}' completes to '$(completions "${@:2}")'"
}
completes "retained release report" symmctl --admin re
completes --json symmctl groups --j
completes "barrier broadcast" symmctl bench b
completes "auto host cuda" symmctl bench barrier --device ""
completes "--max-retained-buffers --max-retained-bytes" symmd --max-retained-b

for command in $(completions symmctl ""); do
  for word in "$command" $(completions symmctl "$command" --); do
    [[ $word == --help ]] || grep -qwF -e "$word" <<<"$(manual symmctl)" ||
      fail "symmctl(1) lacks $word, of $command"
  done
done
for flag in $(completions symmd --); do
  grep -qF -e "$flag" <<<"$(manual symmd)" || grep -q "^${flag#--} =" <<<"$defaults" ||
    fail "symmd(8) lacks $flag"
done

if command -v systemd-analyze >/dev/null; then
  sed -i "s|^ExecStart=|&$work/root|" root/usr/lib/systemd/system/symmd.service
  said=$(systemd-analyze verify --man=no root/usr/lib/systemd/system/symmd* 2>&1) || fail "$said"
  ! grep symm <<<"$said" || fail "systemd-analyze objects to the units"
fi
