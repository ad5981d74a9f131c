"""Builds both CPU images, and runs the Kubernetes manifests' pods as containers: from a submitted job to a call.

The containers share a network that has no route out. This script does what KubeRay and the kubelet would.
"""

import argparse
import json
import secrets
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from common import ROOT, show

NAME = f"backlist-{secrets.token_hex(4)}"  # Of the network and the store's volume, and the start of each container's.
PATIENCE_SECONDS = 300
WRITE_LOG = """
import os, pathlib
from backlist_trainer.dataset.simulation import simulate_shop
(folder := pathlib.Path(os.environ["EVENTS"])).mkdir()
simulate_shop(folder, seed=1).items.unlink()
"""

type Pod = dict[str, Any]


def engine(*arguments: object) -> str:
    finished = subprocess.run([options.engine, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        sys.exit(f"{finished.stdout}\nfailed: {options.engine} {arguments[0]}")
    return finished.stdout


def manifest(kind: str, name: str) -> Any:
    return next(one for one in objects if (one["kind"], one["metadata"]["name"]) == (kind, name))


def run_arguments(pod: Pod, command: list[str], **variables: str) -> list[str]:
    """Returns what follows `run` for a command in the pod's container. A secret's value is its key."""
    (container,) = pod["containers"]
    limits, security = container["resources"]["limits"], container["securityContext"]
    environment = manifest("ConfigMap", container["envFrom"][0]["configMapRef"]["name"])["data"] | variables
    for one in container.get("env", []):
        environment[one["name"]] = one.get("value") or one["valueFrom"]["secretKeyRef"]["key"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    return [
        *(f"--network={NAME}", f"--user={pod['securityContext']['runAsUser']}", "--shm-size=2g"),
        f"--read-only={str(security['readOnlyRootFilesystem']).lower()}",
        *["--security-opt=no-new-privileges"] * (not security["allowPrivilegeEscalation"]),
        *(f"--cap-drop={capability}" for capability in security["capabilities"]["drop"]),
        f"--memory={limits['memory'].replace('Gi', 'g')}",
        *([f"--cpus={limits['cpu']}"] if "cpu" in limits else []),
        *(f"--env={name}={value}" for name, value in environment.items()),
        *(mount_option(mount, volumes[mount["name"]]) for mount in container["volumeMounts"]),
        *(f"--entrypoint={command[0]}", container["image"], *command[1:]),
    ]


def mount_option(mount: Mapping[str, Any], volume: Mapping[str, Any]) -> str:
    if "emptyDir" in volume:
        return f"--tmpfs={mount['mountPath']}:exec,mode=1777"
    if "configMap" in volume:
        file = Path(scratch, mount["subPath"])
        file.write_text(manifest("ConfigMap", volume["configMap"]["name"])["data"][file.name])
        return f"--volume={file}:{mount['mountPath']}:ro"
    return f"--volume={NAME}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}"


@contextmanager
def started(host: str, arguments: list[str], ready_line: str) -> Iterator[float]:
    """Yields the seconds until the container logged that line, and removes it afterwards."""
    start, name = time.perf_counter(), f"{NAME}-{host}"
    try:
        engine("run", "--detach", f"--name={name}", f"--network-alias={host}", *arguments)
        follow = ["timeout", str(PATIENCE_SECONDS), options.engine, "logs", "--follow", name]
        with subprocess.Popen(follow, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as log:
            lines = []
            for line in log.stdout or ():
                lines.append(line)
                if ready_line in line:
                    break
            else:
                sys.exit(f"{''.join(lines)}\n{host} did not start")
            seconds = time.perf_counter() - start
            log.terminate()
        yield seconds
    finally:
        subprocess.run([options.engine, "rm", "--force", name], stdout=subprocess.DEVNULL)


def train() -> None:
    """Starts the RayJob's head and workers as KubeRay does, and submits its command."""
    job = manifest("RayJob", "backlist-train")["spec"]
    cluster = job["rayClusterSpec"]
    head, (workers,) = cluster["headGroupSpec"], cluster["workerGroupSpecs"]
    token = {"RAY_AUTH_MODE": cluster["authOptions"]["mode"], "RAY_AUTH_TOKEN": secrets.token_hex(16)}
    nodes = {"head": (head, ["--head", "--dashboard-host=0.0.0.0"])}
    nodes |= {f"worker{number}": (workers, ["--address=head:6379"]) for number in range(workers["replicas"])}
    engine("run", "--rm", *run_arguments(head["template"]["spec"], ["python", "-c", WRITE_LOG]))
    with ExitStack() as stack:
        for host, (group, flags) in nodes.items():
            pod = group["template"]["spec"]
            given = {"num-cpus": pod["containers"][0]["resources"]["limits"]["cpu"], **group["rayStartParams"]}
            flags = [*flags, *(f"--{name}={value}".removesuffix("=true") for name, value in given.items())]
            arguments = run_arguments(pod, ["ray", "start", "--block", *flags], **token)
            show(f"Ray's {host} is ready, s", stack.enter_context(started(host, arguments, "Ray runtime started")))
        start = time.perf_counter()
        submit = job["entrypoint"].replace("backlist", "backlist submit --address head:8265")
        print(engine("run", "--rm", *run_arguments(head["template"]["spec"], ["sh", "-c", submit], **token))[-1500:])
        show("The submitted job, s", time.perf_counter() - start)


def serve() -> None:
    """Starts both services from the store that the job wrote, and asks the ranker for a list."""
    with ExitStack() as stack:
        for host in ("backlist-encoder", "backlist-ranker"):
            pod = manifest("Deployment", host)["spec"]["template"]["spec"]
            arguments = run_arguments(pod, pod["containers"][0]["command"] + pod["containers"][0]["args"])
            show(f"{host} is ready, s", stack.enter_context(started(host, arguments, "listening on")), at_most=5)
        call = "backlist recommend --target backlist-ranker:50051 --session B0000,B0001 --json"
        answer = json.loads(engine("run", "--rm", *run_arguments(pod, call.split())))
    if (answer["source"], len(answer["items"])) != ("MODEL", 20):
        sys.exit(f"the ranker's answer is not a full list from the model: {answer}")


def under_a_quota() -> None:
    """Times `train` in one container, with every core and with a quota of one."""
    seconds, command = [], ["backlist-trainer", "train", "/store/.events", "--store=/tmp/store", "--method=pnw"]
    for quota in ([], ["--cpus=1"]):
        start = time.perf_counter()
        engine("run", "--rm", "--network=none", f"--volume={NAME}:/store:ro", *quota, *command)
        seconds.append(time.perf_counter() - start)
    show(f"`train` under a quota of one core, over {seconds[0]:.0f} s without", seconds[1] / seconds[0], at_most=2.5)


arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("--engine", default="docker", help="or podman")
arguments.add_argument("--build-options", default="", help="more options for the engine's `build`")
arguments.add_argument("--no-build", action="store_true", help="use the images that the engine has")
options = arguments.parse_args()
overlay = subprocess.check_output(["kubectl", "kustomize", ROOT / "deploy/kubernetes/overlays/cpu"])
objects = list(yaml.safe_load_all(overlay))
for target in ("trainer", "serving"):
    begun, image = time.perf_counter(), f"backlist-{target}"
    if not options.no_build:
        file = ROOT / "deploy/Dockerfile"
        engine("build", *shlex.split(options.build_options), "--file", file, "--target", target, "--tag", image, ROOT)
        show(f"{image}: build, s", time.perf_counter() - begun)
    show(f"{image}: MB", int(engine("image", "inspect", "--format={{.Size}}", image)) / 1e6)
begun = time.perf_counter()
with TemporaryDirectory() as scratch, ExitStack() as cleanup:
    for kind, flags in (("network", ["--internal"]), ("volume", [])):
        engine(kind, "create", *flags, NAME)
        cleanup.callback(engine, kind, "rm", NAME)
    train()
    serve()
    show("From the first container to the answer, s", time.perf_counter() - begun)
    under_a_quota()
