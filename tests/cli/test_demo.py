import re

from support import command


def test_the_demo_shows_three_different_lists():
    output = command("demo").stdout
    assert "simulated" in output
    rows = [re.split(r" {2,}", line.strip()) for line in output[output.index("ACCURATE") :].splitlines()[1:21]]
    accurate, balanced, novel = map(set, zip(*rows, strict=True))
    assert len(accurate) == 20
    assert accurate != balanced != novel != accurate
    assert output.count("costs") == 3
    assert re.search(r"seconds later it is in place \d+", output)
