"""A job on hosts that are Linux namespaces: `mesh_hosts.py LAUNCHER HOSTS SCENARIO FOLDER`.

test_mesh_hosts.py starts it in namespaces of its own, so it touches no real interface. Each host
has its own name, address and shared memory, and a veth pair to one bridge. It prints
the bytes that each host sent, and ends when no host has a rank left.
"""

import json
import os
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

RANKS = Path(__file__).with_name("mesh_host_ranks.py")
MPIEXEC = Path(sys.executable).with_name("mpiexec")
HOST = """
mount -t sysfs sysfs /sys; mount -t tmpfs tmpfs /dev/shm; hostname $0; ip link set lo up
echo ready; exec sleep infinity
"""
# In place of ssh, which MPI's launcher calls as `ssh -x HOST WORDS...`.
REMOTE_SHELL = """#!/bin/sh
target=$(cat "$(dirname "$0")/$2"); shift 2
exec nsenter -t "$target" -n -u -i -m -w sh -c "$*"
"""


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def make_host(number, folder):
    name = f"host{number}"
    holder = subprocess.Popen(["unshare", "-nuim", "sh", "-ec", HOST, name], stdout=subprocess.PIPE)
    assert holder.stdout.readline() == b"ready\n"
    (folder / name).write_text(str(holder.pid))
    shell(f"""
        ip link add name port{number} type veth peer name eth0 netns {holder.pid}
        ip link set port{number} master switch up
        nsenter -t {holder.pid} -n ip address add 10.0.0.{number + 1}/24 dev eth0
        nsenter -t {holder.pid} -n ip link set eth0 up
    """)


def sent_by(number):
    rows = (line.split() for line in Path("/proc/net/dev").read_text().splitlines())
    return next(int(row[1]) for row in rows if row[0] == f"port{number}:")


def commands(launcher, names, script, folder):
    """What to run on the first hosts."""
    if launcher == "mpi":
        remote = ["-launcher", "ssh", "-launcher-exec", folder / "ssh", "-hosts", ",".join(names)]
        return [[MPIEXEC, *remote, "-n", len(names), sys.executable, *script]]
    if launcher == "torchrun":
        torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={len(names)}"]
        torchrun += ["--master-addr=host0", "--master-port=29500"]
        return [[*torchrun, f"--node-rank={rank}", *script] for rank in range(len(names))]
    job = ["env", f"WORLD_SIZE={len(names)}", "MASTER_ADDR=host0", "MASTER_PORT=29500"]
    return [[*job, f"RANK={rank}", sys.executable, *script] for rank in range(len(names))]


def is_running(script):
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.fsencode(script) in (process / "cmdline").read_bytes().split(b"\0")[1:3]:
                return True
        except OSError:  # it has just ended
            continue
    return False


def main(launcher, count, scenario, reports):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "needs a network namespace"
    names, folder = [f"host{number}" for number in range(count)], reports.parent
    (folder / "hosts").write_text(
        "127.0.0.1 localhost\n"
        + "".join(f"10.0.0.{n + 1} {name}\n" for n, name in enumerate(names))
    )
    (folder / "ssh").write_text(REMOTE_SHELL)
    (folder / "ssh").chmod(0o755)
    shell(f"mount --bind {shlex.quote(str(folder / 'hosts'))} /etc/hosts")
    shell("ip link add name switch type bridge; ip link set switch up")
    for number in range(count):
        make_host(number, folder)
    started = [
        subprocess.Popen([folder / "ssh", "-x", name, shlex.join(map(str, command))])
        for name, command in zip(
            names, commands(launcher, names, [RANKS, scenario, reports], folder), strict=False
        )
    ]
    last, limit = count - 1, None
    while any(process.poll() is None for process in started):
        if limit is None and (folder / "asked").exists():
            limit = sent_by(last) + int((folder / "asked").read_text())
        if limit is not None and sent_by(last) >= limit:
            shell(f"ip link set port{last} nomaster")  # packets vanish, and no host is told
            (folder / "cut").touch()
            break
        time.sleep(0.005)
    for process in started:
        process.wait()
    while is_running(RANKS):
        time.sleep(0.05)
    statuses = [process.returncode for process in started]
    print(json.dumps([statuses, [sent_by(n) for n in range(count)]]))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))
