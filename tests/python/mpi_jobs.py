"""Starts jobs with the machine's Open MPI, whose ranks talk through shared memory alone."""

import os
import shutil
import subprocess

from installed import needs

OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}

needs_open_mpi = needs("open-mpi", shutil.which("ompi_info"))


def start(*programs, **env):
    """Each program is one rank's command."""
    command = ["mpirun", "--oversubscribe", "--bind-to", "none", "--timeout", "240"]
    for program in programs:
        command += ["-n", "1", *map(str, program), ":"]
    env = {**os.environ, **OPEN_MPI, "WEFT_THREADS": "1", **{name: str(value) for name, value in env.items()}}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command[:-1], text=True, env=env, **pipes)


def finish(job, status=0):
    """Its stdout and stderr."""
    printed, log = job.communicate()
    assert job.returncode == status, log[-5000:] + printed[-2000:]
    assert "stand-in: " not in log
    return printed, log
