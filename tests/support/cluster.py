"""A real one-node Slurm from Debian's packages: on loopback, with its own munge, config and folder."""

import ctypes
import getpass
import ipaddress
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from .real import wait_until

_PR_SET_PDEATHSIG = 1
CONFIG = """\
ClusterName=elver
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmdLogFile={folder}/slurmd.file.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
JobRequeue=1
ReturnToService=1
MessageTimeout=5
MinJobAge=3600
GresTypes=gpu
NodeName=node NodeHostname={host} NodeAddr={address} CPUs=1 RealMemory=4000 Gres=gpu:1
PartitionName=spare Nodes=node Default=YES PriorityTier=1 MaxTime=60
PartitionName=owners Nodes=node PriorityTier=10 PreemptMode=OFF
"""


def _free_ports(address, count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((address, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def _end_with_parent():
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


class Cluster:
    """The node has one CPU, so any job keeps all others waiting. Its GPU is only a name."""

    def __init__(self, folder):
        self.folder, self.config, self._daemons = folder, folder / "slurm.conf", {}

    def start(self):
        # Slurm listens on whatever address the host's name has.
        host, address = socket.gethostname(), socket.gethostbyname(socket.gethostname())
        assert ipaddress.ip_address(address).is_loopback, f"map {host} to 127.0.0.1 in /etc/hosts"
        folder, names = self.folder, {"host": host.partition(".")[0], "user": getpass.getuser()}
        self.config.write_text(
            CONFIG.format(folder=folder, address=address, ports=_free_ports(address, 2), **names)
        )
        (folder / "gres.conf").write_text("Name=gpu File=/dev/zero\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        for name in ("state", "spool"):
            (folder / name).mkdir()
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        self._start("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        self.start_controller()
        self._start("slurmd", "-D", "-N", "node")
        wait_until(lambda: self._alive() and self.ask("sinfo", "-h", "-p", "spare", "-o", "%T") == "idle")
        listening = [
            connection.laddr.ip
            for daemon in self._daemons.values()
            for connection in psutil.Process(daemon.pid).net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        assert set(listening) == {address}

    def start_controller(self):
        self._start("slurmctld", "-D")
        wait_until(lambda: self._alive() and "UP" in self.ask("scontrol", "ping", check=False))

    def _start(self, name, *arguments):
        program = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, f"{name} is missing: apt-get install slurmctld slurmd slurm-client munge"
        with (self.folder / f"{name}.log").open("a") as log:
            self._daemons[name] = subprocess.Popen(
                [program, *arguments],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=_end_with_parent,
            )

    def _alive(self):
        for name, daemon in self._daemons.items():
            assert daemon.poll() is None, (self.folder / f"{name}.log").read_text()
        return True

    @property
    def environment(self):
        return os.environ | {"SLURM_CONF": str(self.config)}

    def stop_daemon(self, name):
        daemon = self._daemons.pop(name)
        daemon.terminate()
        with suppress(subprocess.TimeoutExpired):
            daemon.wait(20)
        daemon.kill()
        daemon.wait()

    def stop(self):
        with ExitStack() as stack:
            for name in list(self._daemons):
                stack.callback(self.stop_daemon, name)
            if {"slurmctld", "slurmd"} <= self._daemons.keys():
                self.drain()

    def ask(self, *command, check=True):
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, cwd=self.folder)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def jobs(self):
        """Every job since the start, as {id: (name, state, restarts)}."""
        rows = self.ask("squeue", "-h", "-t", "all", "-O", "JobID,Name:80,State,RestartCnt").splitlines()
        return {job: (name, state, int(restarts)) for job, name, state, restarts in map(str.split, rows)}

    def state_of(self, job):
        return self.jobs()[job][1]

    def occupy(self):
        """An owner's job, which preempts what is running and keeps the node until it is cancelled."""
        job = self.ask("sbatch", "--parsable", "-p", "owners", "-o", "/dev/null", "--wrap", "exec sleep 300")
        wait_until(lambda: self.state_of(job) == "RUNNING")
        return job

    def drain(self):
        self.ask("scancel", "--me")
        wait_until(lambda: not self.ask("squeue", "-h"))


@contextmanager
def running_cluster():
    # Not pytest's folder: munge wants a short path that everyone can pass through.
    with tempfile.TemporaryDirectory(prefix="elver-slurm-") as folder:
        os.chmod(folder, 0o755)
        cluster = Cluster(Path(folder))
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
