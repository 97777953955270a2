#!/usr/bin/env bash
# Installs the .deb, exercises the service, and purges it. Run it as root on a disposable
# machine whose init is systemd; ctest does not. It needs curl.
# Usage: service_test.sh DEB FOLDER, where FOLDER has the programs all_reduce and retainer
set -euo pipefail

deb=$(realpath "$1")
programs=$(realpath "$2")
step() { echo "== $*"; }
fail() { echo "FAILED: $*" >&2; journalctl -u symmd -n 40 --no-pager >&2; exit 1; }
as() { setpriv --reuid "$1" --regid "$1" --clear-groups "${@:2}"; }
property() { systemctl show --value -p "$1" symmd; }
eventually() {
  for _ in {1..120}; do
    if "$@"; then return; fi
    sleep 0.5
  done
  fail "never true: $*"
}
serving_after() { [ "$(property MainPID)" != "$1" ] && systemctl is-active --quiet symmd; }
says() { grep -q -e "$1" <<<"$("${@:2}" 2>&1)"; }
survived() {
  [ "$(as 2001 "$programs/retainer" "$1")" = "$1" ] || fail "retained buffers were lost"
  [ "$(stat -c %i /run/symm)" = "$inode" ] || fail "/run/symm was replaced"
}
if [ -e /run/symm ] || [ -e /etc/symm ]; then fail "this machine already has symm"; fi
cd /
ulimit -n 4096

step "install, where root has run a symmd by hand"
mkdir /run/symm && install -m 600 /dev/null /run/symm/symmd.lock
apt-get install -y -qq "$deb" >/dev/null
systemctl is-active --quiet symmd || fail "the service is not running"
[ "$(ps -o user= -p "$(property MainPID)")" = symm ] || fail "it does not run as symm"
[[ /proc/$(property MainPID)/root/dev -ef /dev && $(property DevicePolicy) == auto &&
  -z $(property DeviceAllow) ]] || fail "the unit would hide the GPUs"
inode=$(stat -c %i /run/symm)

step "a job of an ordinary user"
as 2001 symmctl run -n 4 -- "$programs/all_reduce" "symmctl status && symmctl groups"
says "uid 2001" journalctl -u symmd || fail "the job used another daemon"
says "Permission denied" as 2001 symmctl --admin status || fail "anybody can administer"

step "it sees that another user's rank is stopped"
# shellcheck disable=SC2016  # Rank 0's shell expands it.
as 2001 symmctl run -n 1 --group stuck -- "$programs/all_reduce" 'kill -STOP $PPID' >/dev/null &
eventually says stopped symmctl --admin groups stuck
! says stuck as 2002 symmctl groups || fail "another user sees the group"
kill -CONT "$(pgrep --oldest --uid 2001 --runstates T)"
wait $!

as 2001 "$programs/retainer" 1024 >/dev/null
step "restart"
systemctl restart symmd
survived 1024
step "upgrade"
dpkg -i "$deb" >/dev/null
survived 3
step "admitting a group to the admin socket"
mkdir /run/systemd/system/symmd-admin.socket.d
printf '[Socket]\nSocketGroup=users\nSocketMode=0660\n' >/run/systemd/system/symmd-admin.socket.d/group.conf
systemctl daemon-reload
systemctl restart symmd-admin.socket
says "1024" setpriv --reuid 2002 --regid users --clear-groups symmctl --admin retained ||
  fail "the group was not admitted"
rm -r /run/systemd/system/symmd-admin.socket.d
survived 3
for signal in KILL STOP; do
  step "SIG$signal"
  pid=$(property MainPID)
  kill -$signal "$pid"
  eventually serving_after "$pid"
  survived 3
done
says "Watchdog timeout" journalctl -u symmd || fail "the watchdog did not fire"

step "a bad config file, then metrics"
echo "metrics-address = 9477" >>/etc/symm/symmd.conf
! systemctl restart symmd 2>/dev/null || fail "it started"
eventually says 'symmd.conf": line [0-9]*: metrics-address' journalctl -u symmd
sed -i 's/= 9477/= 127.0.0.1:9477/' /etc/symm/symmd.conf
eventually serving_after 0
survived 3
says 'uid="2001",resource="retained_buffers"} 1024' curl -sS http://127.0.0.1:9477/metrics ||
  fail "the metrics are wrong"

step "stop, and start by a client"
systemctl stop symmd 2>/dev/null
[ "$(as 2001 "$programs/retainer" 3)" = 0 ] || fail "stopping did not free the buffers"
survived 3
systemd-analyze security symmd --no-pager | tail -n 1

step "purge"
apt-get purge -y -qq symm >/dev/null
! compgen -G '/run/symm*' || fail "a directory is left"
[ ! -e /etc/symm ] || fail "/etc/symm is left"
! find /etc/systemd -name 'symm*' | grep . || fail "a unit is still enabled"
! pgrep -x symmd || fail "symmd is still running"
echo PASSED
