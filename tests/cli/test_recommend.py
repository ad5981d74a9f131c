from google.protobuf import json_format

from backlist.v1 import ranker_pb2
from support import command


def test_the_recommend_command_gives_the_same_lines_from_a_store_and_a_server(server, store, local):
    lines = [
        '{"model": "srgnn", "subject": {"session": ["B0000", "?"]}, "novelty": {"x": 0}}',
        "",
        '{"subject": {"user_id": "U1"}, "novelty": {"mode": "NOVEL"}}',
    ]
    asked = ("recommend", "--input", "-", "--model", "pnw")
    outputs = [
        command(*asked, *where, input="\n".join(lines)).stdout
        for where in (("--store", store.location), ("--target", server.address))
    ]
    assert outputs[0] == outputs[1]
    expected = [
        local.recommend("srgnn", session=["B0000", "?"], x=0),
        local.recommend("pnw", user_id="U1", mode="novel"),
    ]
    assert [json_format.Parse(line, ranker_pb2.RecommendResponse()) for line in outputs[0].splitlines()] == expected
    for bad in ('{"novelty": {"x": 2}}', "{not json"):
        assert (
            "line 4: " in command(*asked, "--target", server.address, input="\n".join([*lines, bad]), status=1).stderr
        )
    table = command("recommend", "--store", store.location, "--model", "srgnn", "--session", "B0000,B0001").stdout
    assert "Bread" in table
