import json
import subprocess

from support import ROOT, SESSION, ids, program


def test_the_grpcurl_example(server, local):
    program("grpcurl")
    output = subprocess.run(
        [ROOT / "examples/grpcurl.sh", server.address, "srgnn"], capture_output=True, check=True, timeout=60
    ).stdout
    assert [item["id"] for item in json.loads(output)["items"]] == ids(
        local.recommend("srgnn", session=SESSION[:2], count=5, mode="novel")
    )


def test_the_node_example(server, local):
    node = program("node", "your system's packages")
    if not (ROOT / "examples/node/node_modules").exists():
        program("the example's packages", "npm, with `npm install --prefix examples/node`")
    output = subprocess.run(
        [node, ROOT / "examples/node/recommend.mjs", server.address, "srgnn", *SESSION],
        capture_output=True,
        check=True,
        timeout=60,
    ).stdout
    assert [item["id"] for item in json.loads(output)["items"]] == ids(
        local.recommend("srgnn", session=SESSION, count=5, mode="novel")
    )
