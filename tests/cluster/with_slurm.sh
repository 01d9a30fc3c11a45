#!/usr/bin/env bash
# Run a command beside a real two-node SLURM: with_slurm.sh COMMAND...
# The daemons listen on every address, so they get a network with nothing but loopback. Their
# settings and processes are private too, and end with the command.
set -euo pipefail

if [[ -z "${STAPES_TEST_SLURM:-}" ]]; then
  STAPES_TEST_SLURM=$(mktemp -d)
  export STAPES_TEST_SLURM
  trap 'rm -rf "$STAPES_TEST_SLURM"' EXIT
  unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"
  exit
fi

folder=$STAPES_TEST_SLURM host=$(hostname -s)
chmod 755 "$folder"
ip link set lo up
ip addr add 127.0.0.2/8 dev lo  # getaddrinfo fails without a second address
mkdir -p /etc/slurm "$folder"/{etc,munge,state}
# In the usual place, because Snakemake's plugin drops SLURM_CONF inside a job.
mount --bind "$folder/etc" /etc/slurm

cat >/etc/slurm/slurm.conf <<END
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$folder/munge/socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/%n
SlurmctldPidFile=$folder/controller.pid
SlurmctldLogFile=$folder/controller.log
SlurmdPidFile=$folder/%n.pid
SlurmdLogFile=$folder/%n.log
ProctrackType=proctrack/cgroup
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
MinJobAge=3600
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
NodeName=DEFAULT CPUs=8 RealMemory=128000 Gres=gpu:mock:2
NodeName=n1 NodeHostname=$host NodeAddr=127.0.0.1 Port=17001
NodeName=n2 NodeHostname=$host NodeAddr=127.0.0.1 Port=17002
PartitionName=main Nodes=n1,n2 Default=YES State=UP PriorityTier=1
PartitionName=urgent Nodes=n1,n2 State=UP PriorityTier=2
END
# Devices that SLURM schedules as GPUs. torch finds none, and trains on the CPU.
for n in 0 1; do mknod "$folder/gpu$n" c 1 $((3 + 2 * n)); done
echo "Name=gpu Type=mock File=$folder/gpu[0-1]" >/etc/slurm/gres.conf
echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf

mungekey --create --keyfile "$folder/munge/key"
munged --force --key-file "$folder/munge/key" --socket "$folder/munge/socket" \
  --pid-file "$folder/munge/pid" --log-file "$folder/munge/log" --seed-file "$folder/munge/seed"
slurmctld
slurmd -N n1
slurmd -N n2
for _ in {1..60}; do
  if [[ $(sinfo --noheader --states=idle --format=%D) == 2 ]]; then
    "$@"
    exit
  fi
  sleep 1
done
tail "$folder"/*.log
exit 1
