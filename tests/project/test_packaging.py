import os
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import backlist
from backlist import limits
from support import ROOT, SESSION


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120, **options)


def test_the_generated_stubs_are_current(tmp_path):
    subprocess.run(["make", "-s", "-o", ".venv/installed-dev", "protos", f"STUBS={tmp_path}"], cwd=ROOT, check=True)
    generated = list(tmp_path.glob("backlist/v1/*"))
    assert len(generated) == 13
    for file in generated:
        assert file.read_bytes() == (ROOT / "src" / file.relative_to(tmp_path)).read_bytes()


def test_the_lowest_declared_versions_can_load_the_stubs():
    """Generated code refuses a runtime that is older than its generator."""
    requirements = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    lowest = {
        one.name: next(bound.version for bound in one.specifier if bound.operator == ">=") for one in requirements
    }
    stubs = "".join(file.read_text() for file in (ROOT / "src/backlist/v1").glob("*.py"))
    for name, pattern in {
        "grpcio": r"GRPC_GENERATED_VERSION = '(.+)'",
        "protobuf": r"Protobuf Python Version: (.+)",
    }.items():
        assert Version(lowest[name]) >= max(map(Version, re.findall(pattern, stubs)))


def test_every_package_is_in_the_wheel_and_under_the_import_contracts():
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
    patterns = ("src/*/__init__.py", "services/*/*/__init__.py", "cli/*/__init__.py")
    packages = {file.parent.relative_to(ROOT) for pattern in patterns for file in ROOT.glob(pattern)}
    assert set(tools["hatch"]["build"]["targets"]["wheel"]["packages"]) == set(map(str, packages))
    assert set(tools["importlinter"]["root_packages"]) == {package.name for package in packages}
    assert set(tools["mypy"]["mypy_path"]) >= {str(package.parent) for package in packages}


def test_every_public_name_is_there_and_is_imported_only_on_first_use():
    assert [getattr(backlist, name).__name__ for name in backlist.__all__] == backlist.__all__
    assert not hasattr(backlist, "nothing")
    finished = python("import sys, backlist; print({'grpc', 'numpy', 'torch'} & sys.modules.keys())")
    assert finished.stdout.strip() == "set()", finished.stderr


def test_the_serving_core_and_the_services_load_without_grpc():
    modules = "backlist.serving.invoke, backlist_encoder.service, backlist_ranker.api.service"
    finished = python(f"import sys; sys.modules['grpc'] = None; import {modules}")
    assert finished.returncode == 0, finished.stderr


def test_the_protos_state_the_real_limits():
    text = "".join(file.read_text() for file in (ROOT / "protos").rglob("*.proto"))
    for name in ("MAX_BATCH", "MAX_BATCH_ITEMS", "MAX_COUNT", "MAX_FILTER_IDS", "MAX_POOL", "MAX_SUBJECT_EVENTS"):
        assert re.search(rf"\b{getattr(limits, name):,}\b(?!,\d)", text)


WITHOUT = """
import sys
sys.modules.update(dict.fromkeys({!r}))
sys.argv[1:] = {!r}
import backlist_cli.__main__
"""
NOT_IN_PLAIN = ["numpy", "numba", "faiss", "onnxruntime", "obstore", "torch", "ray", "duckdb", "uvloop", "yaml"]


def test_the_plain_install_can_ask_a_server(server):
    finished = python(
        WITHOUT.format(NOT_IN_PLAIN, ["recommend", "--target", server.address, "--model=pnw", "--user=U1"])
    )
    assert len(finished.stdout.splitlines()) == 21, finished.stderr


@pytest.mark.parametrize(("arguments", "extra"), [(["serve"], "serve"), (["train", "x.csv"], "cpu")])
def test_a_missing_extra_is_named(arguments, extra):
    finished = python(WITHOUT.format(NOT_IN_PLAIN, arguments))
    assert finished.returncode == 1
    assert finished.stderr.strip().endswith(f"backlist[{extra}]")


def test_serving_needs_no_torch_and_sends_no_telemetry(store):
    code = f"""
import os, sys
sys.modules.update(dict.fromkeys(["torch", "ray", "duckdb", "scipy", "pyarrow"]))
def watch(event, details):
    if event == "import" and details[0] == "onnxruntime":
        print(os.environ["ORT_DISABLE_TELEMETRY"])
sys.addaudithook(watch)
import backlist, backlist_encoder.app, backlist_local.app, backlist_ranker.app
client = backlist.LocalClient({store.location!r})
print(sum(len(client.recommend(model, session={SESSION}).items) for model in ("srgnn", "pnw", "tfpgm", "mc-timesvd")))
"""
    finished = python(code, env={**os.environ, "ORT_DISABLE_TELEMETRY": "0"})
    assert finished.stdout.split() == ["1", "80"], finished.stderr


@pytest.mark.parametrize("modules", ["faiss, torch", "torch, faiss"])
def test_training_and_indexing_work_in_either_import_order(shop, tmp_path, modules):
    options = {"method": "pnw", "store": str(tmp_path), "settings": {"epochs": 1, "catch_up": False}}
    train = f"backlist.train({str(shop / 'train.csv')!r}, **{options})"
    finished = python(f"import {modules}, backlist; print({train}.trained.bundle.manifest.index.recall)")
    assert float(finished.stdout) >= 0.995, finished.stderr
