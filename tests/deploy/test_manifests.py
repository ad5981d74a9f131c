import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from backlist import Client
from backlist.v1.types_pb2 import Source
from support import ROOT, SERVING, SESSION, command, eventually, free_ports, probe, program, scrape, started

OVERLAYS = sorted(folder.name for folder in (ROOT / "deploy/kubernetes/overlays").iterdir())
# The folder with KubeRay's definition of RayJob, gzipped. Without it the API server takes any fields for that kind.
KUBERAY = Path(os.environ.get("KUBERAY_DEFINITIONS", ROOT / "kuberay"))
ANY_RAY_JOB = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rayjobs.ray.io}
spec:
  group: ray.io
  scope: Namespaced
  names: {kind: RayJob, plural: rayjobs}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def rendered(overlay):
    text = subprocess.run(
        [program("kustomize"), "build", ROOT / "deploy/kubernetes/overlays" / overlay], capture_output=True, check=True
    ).stdout
    return list(yaml.safe_load_all(text))


def of_kind(objects, kind):
    return [one for one in objects if one["kind"] == kind]


def ray_jobs(objects):
    return [one["spec"] for one in of_kind(objects, "RayJob")]


def pod_specs(objects):
    groups = [
        group
        for job in ray_jobs(objects)
        for group in (job["rayClusterSpec"]["headGroupSpec"], *job["rayClusterSpec"]["workerGroupSpecs"])
    ]
    deployments = [one["spec"] for one in of_kind(objects, "Deployment")]
    jobs = [one["spec"]["jobTemplate"]["spec"] for one in of_kind(objects, "CronJob")]
    return [one["template"]["spec"] for one in (*deployments, *groups, *jobs)]


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder, (etcd, peer, api) = tmp_path_factory.mktemp("kubernetes"), free_ports(3)
    key = rsa.generate_private_key(65537, 2048)
    (folder / "key").write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
    )
    (folder / "tokens").write_text("secret,admin,1,system:masters\n")
    storage = f"http://127.0.0.1:{etcd}"
    flags = [
        *(
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={api}",
        ),
        *(
            f"--etcd-servers={storage}",
            f"--cert-dir={folder}",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
        ),
        *("--service-account-key-file=key", "--service-account-signing-key-file=key", "--service-account-issuer=tests"),
    ]
    client = [
        program("kubectl", "conda-forge (kubernetes-client)"),
        f"--server=https://127.0.0.1:{api}",
        "--token=secret",
        "--insecure-skip-tls-verify",
        f"--cache-dir={folder}",
    ]

    def run(*arguments, objects=()):
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return subprocess.run(
            [*client, *arguments],
            input=text,
            capture_output=True,
            text=True,
            timeout=120,
            env={**os.environ, "KUBECONFIG": os.devnull},
        )

    with (
        started(
            program("etcd"),
            f"--listen-client-urls={storage}",
            f"--advertise-client-urls={storage}",
            f"--listen-peer-urls=http://127.0.0.1:{peer}",
            cwd=folder,
        ),
        started(program("kube-apiserver", "conda-forge (kubernetes-server)"), *flags, cwd=folder),
    ):
        eventually(lambda: run("get", "--raw=/readyz").returncode == 0, 120)
        file = KUBERAY / "ray.io_rayjobs.yaml.gz"
        definition = yaml.load(gzip.decompress(file.read_bytes()) if file.exists() else ANY_RAY_JOB, yaml.CSafeLoader)
        assert run("apply", "--server-side", "--filename=-", objects=[definition]).returncode == 0
        eventually(lambda: run("get", "rayjobs").returncode == 0)
        run.port, run.certificate = api, folder / "apiserver.crt"
        yield run


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_a_real_api_server_accepts_the_overlay_and_its_pods(kubectl, overlay):
    objects = rendered(overlay)
    assert kubectl("apply", "--filename=-", objects=of_kind(objects, "Namespace")).returncode == 0
    # Pod Security is enforced on pods, so each template is tried as one.
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod", "namespace": "backlist"}, "spec": spec}
        for spec in pod_specs(objects)
    ]
    trial = ("create", "--dry-run=server", "--validate=strict", "--filename=-")
    finished = kubectl(*trial, objects=[one for one in objects + pods if one["kind"] != "Namespace"])
    assert (finished.returncode, finished.stderr, len(pods)) == (0, "", 5 + ("updates" in overlay))
    pods[0]["spec"]["securityContext"]["runAsUser"] = 0
    assert "violates PodSecurity" in kubectl(*trial, objects=pods[:1]).stderr


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_calls_reach_new_pods_and_no_cluster_outlives_its_job(overlay):
    objects = rendered(overlay)
    assert [service["spec"]["clusterIP"] for service in of_kind(objects, "Service")] == ["None", "None"]
    (once,) = ray_jobs(objects)
    assert once["rayClusterSpec"]["authOptions"] == {"mode": "token"}
    assert once["rayClusterSpec"]["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
    accounts = {one["metadata"]["name"] for one in of_kind(objects, "ServiceAccount")}
    assert {spec.get("serviceAccountName") for spec in pod_specs(objects)} == accounts | (
        set() if "s3" in overlay else {None}
    )
    assert all(
        once[field] for field in ("shutdownAfterJobFinishes", "ttlSecondsAfterFinished", "activeDeadlineSeconds")
    )
    for (container,) in (spec["containers"] for spec in pod_specs(objects)):
        assert container["resources"]["limits"]["memory"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
    text = json.dumps(objects)
    assert ("nvidia.com/gpu" in text, "claimName" not in text) == (overlay == "gpu", "s3" in overlay)


def test_the_nightly_job_copies_the_ray_job_with_its_own_rights(kubectl, tmp_path):
    objects, inside = rendered("cpu"), "--namespace=backlist"
    kinds = ("Namespace", "ServiceAccount", "Role", "RoleBinding", "RayJob")
    assert (
        kubectl("apply", "--filename=-", objects=[one for kind in kinds for one in of_kind(objects, kind)]).returncode
        == 0
    )
    (pod,) = pod_specs(objects)[-1:]
    (tmp_path / "token").write_text(kubectl("create", "token", inside, pod["serviceAccountName"]).stdout.strip())
    (tmp_path / "namespace").write_text("backlist")
    shutil.copy(kubectl.certificate, tmp_path / "ca.crt")
    script = next(one["data"]["rerun.py"] for one in of_kind(objects, "ConfigMap") if "rerun.py" in one["data"])
    (container,) = pod["containers"]
    environment = {one["name"]: "night-1" for one in container["env"]}
    environment |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(kubectl.port)}

    def rerun(name):
        return subprocess.run(
            [sys.executable, "-c", script, name, tmp_path], env=environment, capture_output=True, text=True
        )

    eventually(lambda: rerun(container["command"][2]).returncode == 0)
    assert rerun(container["command"][2]).returncode == 0
    assert "404" in rerun("another").stderr
    first, copy = json.loads(kubectl("get", "rayjobs", inside, "--output=json").stdout)["items"]
    assert (copy["spec"], copy["metadata"]["ownerReferences"][0]["name"]) == (first["spec"], "night-1")
    assert kubectl("delete", "rayjobs", inside, "--all").returncode == 0


def test_the_scheduled_update_runs_with_its_own_arguments(own_store, shop):
    objects = rendered("s3-updates")
    settings = next(one["data"] for one in of_kind(objects, "ConfigMap") if one["metadata"]["name"] == "backlist")
    here = {"BACKLIST_STORE": own_store.location, "BACKLIST_MODEL": "pnw", "ITEMS": str(shop / "items.csv")}
    here["RECENT_EVENTS"] = str(shop / "test.csv")
    assert here.keys() <= settings.keys()
    (container,) = pod_specs(objects)[-1]["containers"]
    arguments = [here.get(one.removeprefix("$(").removesuffix(")"), one) for one in container["args"]]
    assert "Published pnw/" in command(*arguments, env=os.environ | here).stdout


@pytest.fixture(scope="module")
def installed():
    """The wheel in a folder that anyone may read and only its owner may write, and how a stranger can run it."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"],
            cwd=ROOT,
            check=True,
            capture_output=True,
        )
        subprocess.run(
            [
                sys.executable,
                "-m",
                "pip",
                "install",
                "--no-index",
                "--no-deps",
                f"--target={folder / 'site'}",
                *folder.glob("*.whl"),
            ],
            check=True,
            capture_output=True,
        )
        (folder / "tmp").mkdir()
        (folder / "tmp").chmod(0o777)
        yield folder


def test_each_container_starts_from_a_wheel_as_a_stranger_and_passes_its_probes(installed, store, shop):
    objects, as_root = rendered("cpu"), os.geteuid() == 0
    python = Path(sys.executable).resolve()  # The environment's own link may lie where a stranger cannot read.
    libraries = subprocess.run(
        ["cp", "-al", sysconfig.get_path("purelib"), installed / "libraries"], capture_output=True
    )
    if libraries.returncode:
        shutil.copytree(sysconfig.get_path("purelib"), installed / "libraries", dirs_exist_ok=True)
    shutil.copytree(f"{store.location}/srgnn", installed / "store/srgnn")
    (user,) = {spec["securityContext"]["runAsUser"] for spec in pod_specs(objects)}
    if as_root:  # The training pods run as the same user, and so own the files.
        subprocess.run(["chown", "-R", str(user), installed / "store"], check=True)
    settings = next(one["data"] for one in of_kind(objects, "ConfigMap") if one["metadata"]["name"] == "backlist")
    ports, clients = iter(free_ports(6)), {}
    stranger = {"user": user, "group": user, "extra_groups": []} if as_root else {}

    def start(container, stack, **here):
        """Only what a cluster would provide is replaced: addresses, ports and mounted paths."""
        own = {
            one["name"]: one.get("value") or one["valueFrom"]["secretKeyRef"]["key"] for one in container.get("env", [])
        }
        assert here.keys() <= {*own, *settings, "BACKLIST_PORT"}
        paths = {
            "PYTHONPATH": f"{installed / 'site'}:{installed / 'libraries'}",
            "HOME": "/nonexistent",
            "TMPDIR": str(installed / "tmp"),
        }
        environment = {
            **settings,
            **own,
            **here,
            **paths,
            "NUMBA_CACHE_DIR": str(installed / "tmp"),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        line = [python, "-S", installed / "site/bin" / container["command"][0], *container["args"]]
        return stack.enter_context(started(*line, env=environment, cwd=installed, **stranger))

    def passes(port, service=""):
        with suppress(grpc.RpcError):
            return probe(f"127.0.0.1:{port}", service) == SERVING

    with ExitStack() as stack:
        waiting = []
        for (container,) in (spec["containers"] for spec in pod_specs(objects)[:2]):
            port, health, metrics = next(ports), next(ports), next(ports)
            here = {
                "BACKLIST_HOST": "127.0.0.1",
                "BACKLIST_STORE": str(installed / "store"),
                "BACKLIST_PORT": str(port),
            }
            here |= {"BACKLIST_HEALTH_PORT": str(health), "BACKLIST_METRICS_PORT": str(metrics)}
            here |= {"BACKLIST_ENCODER": clients["encoder"]} if clients else {}
            waiting.append((container, health, start(container, stack, **here)))
            clients[container["args"][0]] = f"127.0.0.1:{port}"
        for container, health, process in waiting:
            declared = next(int(one["value"]) for one in container["env"] if one["name"] == "BACKLIST_HEALTH_PORT")
            for check in (container[f"{kind}Probe"]["grpc"] for kind in ("startup", "readiness", "liveness")):
                assert check["port"] == declared
                eventually(lambda: process.poll() is not None or passes(health, check.get("service", "")), 180)  # noqa: B023
                assert process.poll() is None
        with Client(clients["ranker"], token="ranker") as client:
            assert client.recommend("srgnn", session=SESSION).source == Source.MODEL


def test_the_dockerfile_passes_its_linter_and_has_the_targets_that_compose_builds():
    subprocess.run([Path(sys.executable).with_name("hadolint"), ROOT / "deploy/Dockerfile"], check=True)
    services = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
    assert {service["build"]["target"] for service in services.values()} <= set(
        re.findall(r" AS (\S+)", (ROOT / "deploy/Dockerfile").read_text())
    )


def test_alerts_and_panels_use_metrics_that_a_server_has(server, client):
    client.recommend("srgnn", session=[*SESSION, "?"])
    monitoring = ROOT / "deploy/monitoring"
    exported = {sample.name for sample in scrape(server)} | {
        "backlist_encoder_failures_total"
    }  # Only a split ranker has any.
    used = set(re.findall(r"backlist_\w+", "".join(file.read_text() for file in monitoring.iterdir())))
    assert len(used) > 12
    assert used <= exported
    alerts = [rule["alert"] for rule in yaml.safe_load((monitoring / "alerts.yaml").read_text())["groups"][0]["rules"]]
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("operations.md", "store.md"))
    assert [alert for alert in alerts if alert not in manual] == []
    queries = [
        panel["targets"][0]["expr"].replace("$__rate_interval", "1m")
        for panel in json.loads((monitoring / "dashboard.json").read_text())["panels"]
    ]
    as_rules = json.dumps(
        {
            "groups": [
                {
                    "name": "panels",
                    "rules": [{"record": f"panel{at}", "expr": query} for at, query in enumerate(queries)],
                }
            ]
        }
    )
    promtool = program("promtool", "Debian's package prometheus")
    subprocess.run(
        [promtool, "check", "rules", monitoring / "alerts.yaml", "/dev/stdin"], input=as_rules, text=True, check=True
    )
