"""A private, single-node SLURM on loopback, from Debian's slurmctld, slurmd, slurm-client and munge packages.

All of it lives in one folder. Snakemake's plugin clears SLURM_CONF, so SLURM's commands are wrapped to set it again.
"""

import getpass
import ipaddress
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

DAEMONS = ("munged", "slurmctld", "slurmd")
CLIENTS = ("sacct", "sacctmgr", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun", "sshare")
SYSTEM_FILES = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
CONFIGURATION = """\
ClusterName=medbench
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
JobCompType=jobcomp/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
MinJobAge=3600
KillWait=5
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000 Gres=gpu:1
PartitionName=test Nodes={host} Default=YES MaxTime=INFINITE State=UP
"""


def obstacle():
    """Why no SLURM of our own may start here, or None."""
    if absent := [name for name in (*DAEMONS, *CLIENTS) if not shutil.which(name, path=SEARCH_PATH)]:
        return f"{', '.join(absent)} not found. Run `apt install slurmctld slurmd slurm-client munge`."
    found = [path for path in SYSTEM_FILES if Path(path).exists()]
    found += [f"${name}" for name in ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JOB_ID") if os.environ.get(name)]
    running = {process.info["name"] for process in psutil.process_iter(["name"])}
    found += [f"a running {name}" for name in ("slurmctld", "slurmd", "slurmdbd") if name in running]
    if found:
        return f"This machine has a SLURM of its own ({', '.join(found)}), which is left alone. Use another machine."
    # The daemons listen on the address that the host's name has.
    with suppress(OSError):
        if ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
            return None
    return f"The name {socket.gethostname()} is not a loopback address. Add it to /etc/hosts as 127.0.1.1."


@contextmanager
def slurm(folder):
    """Start the daemons, put their commands first on the PATH, and on leaving end them and every job."""
    if reason := obstacle():
        sys.exit(reason)
    _configure(folder)
    munge = [f"--{name}={folder}/munge.{name}" for name in ("key-file", "pid-file", "seed-file", "socket")]
    arguments = {"munged": ["--foreground", *munge], "slurmctld": ["-D"], "slurmd": ["-D"]}
    with ExitStack() as stack:
        for name in DAEMONS:
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            # A session of its own keeps Ctrl-C from a daemon until the jobs have been cancelled.
            daemon = subprocess.Popen(
                [folder / "bin" / name, *arguments[name]], stdout=log, stderr=log, cwd=folder, start_new_session=True
            )
            stack.callback(_stop, daemon)
            until((folder / "munge.socket").exists, "munged to start", 30)
        until(lambda: ask("sinfo", "--noheader", "--format=%T") == "idle", "the node to be idle", 90)
        stack.callback(_cancel_jobs)
        yield


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def until(condition, awaited, seconds):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            sys.exit(f"Gave up after {seconds} s of waiting for {awaited}.")
        time.sleep(0.2)
    return result


def _configure(folder):
    for inner in ("bin", "state", "spool"):
        (folder / inner).mkdir()
    folder.chmod(0o711)  # munged wants its socket within everyone's reach
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [server.getsockname()[1] for server in (first, second)]
    host = socket.gethostname().split(".")[0]
    (folder / "slurm.conf").write_text(
        CONFIGURATION.format(host=host, ports=ports, user=getpass.getuser(), folder=folder)
    )
    # A GPU in name only, so that a request for one can be seen to arrive.
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")
    (folder / "munge.key-file").touch(0o600)
    (folder / "munge.key-file").write_bytes(os.urandom(128))
    for name in (*DAEMONS, *CLIENTS):
        program, conf = shlex.quote(shutil.which(name, path=SEARCH_PATH)), shlex.quote(str(folder / "slurm.conf"))
        (folder / "bin" / name).write_text(f'#!/bin/sh\nSLURM_CONF={conf} exec {program} "$@"\n')
        (folder / "bin" / name).chmod(0o755)
    os.environ["PATH"] = os.pathsep.join([str(folder / "bin"), os.environ["PATH"]])


def _cancel_jobs():
    ask("scancel", "--partition=test")
    until(lambda: not ask("squeue", "--noheader"), "the jobs to end", 60)


def _stop(daemon):
    helpers = psutil.Process(daemon.pid).children(recursive=True)
    daemon.terminate()
    with suppress(subprocess.TimeoutExpired):
        daemon.wait(20)
    for process in (daemon, *helpers):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    daemon.wait()
