#!/usr/bin/env bash
# A real Slurm on 127.0.0.1, with two nodes on this one host, for tests. Needs root and
#   apt-get install -y --no-install-recommends slurmctld slurmd slurm-client munge
# Use:  eval "$(slurm-up.sh up)" ... slurm-up.sh down        (both idempotent)
# Settings: SLURM_TEST_DIR (state), SLURM_TEST_PORT (uses it and the next two), SLURM_TEST_CPUS
set -euo pipefail
D=${SLURM_TEST_DIR:-${TMPDIR:-/tmp}/mcdist-slurm}
PORT=${SLURM_TEST_PORT:-16817}
CPUS=${SLURM_TEST_CPUS:-4}
HOST=$(hostname -s)
NODES=(node1 node2)
export SLURM_CONF=$D/slurm.conf

die() { echo "slurm-up: $*" >&2; exit 1; }
# True if the pid is a live process started with our state directory (so never a reused pid).
is_test_process() { [ -n "$1" ] && grep -qsaF "$D/" "/proc/$1/cmdline"; }
read_pid() { cat "$D/$1.pid" 2>/dev/null || true; }
is_alive() { is_test_process "$(read_pid "$1")"; }
wait_for() { local n=$(($1 * 10)); shift; until "$@"; do ((n-- > 0)) || return 1; sleep 0.1; done; }
is_ready() { [ "$(sinfo -h -N -o %t 2>/dev/null | grep -cxE 'idle|mix|alloc|comp')" = ${#NODES[@]} ]; }
no_jobs() { [ -z "$(squeue -h -o %i)" ]; }
has_exited() { ! is_test_process "$1"; }

up() {
  for c in munged mungekey slurmctld slurmd sbatch; do command -v $c >/dev/null || die "$c is missing"; done
  # No[Ctld]InAddrAny binds to the address of the host name, so that must be loopback.
  getent ahostsv4 "$(hostname)" | awk '$1 !~ /^127\./ {bad=1} END {exit bad || !NR}' ||
    die "the host name must resolve to loopback only"
  local addr; addr=$(getent ahostsv4 "$(hostname)" | awk 'NR==1 {print $1}')
  if [ ! -e "$D/.slurm-up" ]; then
    mkdir -m 755 "$D" || die "$D exists and is not ours"
    mkdir "$D/state"; touch "$D/.slurm-up"
    mungekey -c -k "$D/munge.key"
    cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$HOST($addr)
SlurmctldPort=$PORT
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$D/munge.sock,cred_expire=5
StateSaveLocation=$D/state
SlurmdSpoolDir=$D/%n.spool
SlurmctldPidFile=$D/slurmctld.pid
SlurmdPidFile=$D/%n.pid
SlurmctldLogFile=$D/slurmctld.log
SlurmdLogFile=$D/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
NodeName=DEFAULT CPUs=$CPUS RealMemory=16000
NodeName=${NODES[0]} NodeHostname=$HOST NodeAddr=$addr Port=$((PORT + 1))
NodeName=${NODES[1]} NodeHostname=$HOST NodeAddr=$addr Port=$((PORT + 2))
PartitionName=debug Nodes=ALL Default=YES MaxTime=INFINITE State=UP
CONF
  fi
  is_alive munged || munged --key-file="$D/munge.key" --socket="$D/munge.sock" --pid-file="$D/munged.pid" \
    --log-file="$D/munged.log" --seed-file="$D/munged.seed" --origin="$addr"
  is_alive slurmctld || slurmctld -f "$SLURM_CONF"
  for node in "${NODES[@]}"; do is_alive "$node" || slurmd -f "$SLURM_CONF" -N "$node"; done
  wait_for 30 is_ready || { tail -n 15 "$D"/*.log; die "the nodes did not come up"; }
}

down() {
  [ -e "$D/.slurm-up" ] || return 0
  if is_alive slurmctld; then
    squeue -h -o %A | xargs -r scancel || true
    wait_for 20 no_jobs || echo "slurm-up: jobs still running" >&2
  fi
  for d in "${NODES[@]}" slurmctld munged; do
    local pid; pid=$(read_pid "$d")
    is_test_process "$pid" || continue
    kill "$pid"; wait_for 10 has_exited "$pid" || kill -9 "$pid"
  done
  rm -rf "$D"
}

case ${1:-} in
  up) up >&2 </dev/null; printf 'export SLURM_CONF=%q\n' "$SLURM_CONF" ;;
  down) down ;;
  *) die "usage: $0 up|down" ;;
esac
