import numpy as np
import pytest

from backlist.store import Store
from backlist_trainer.training.compute import Compute, StoredCheckpoint
from support import DAMAGES, plan


def flip_a_weight(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("spoil", [*DAMAGES.values(), flip_a_weight], ids=[*DAMAGES, "one bit"])
def test_a_damaged_checkpoint_is_discarded_and_the_run_starts_afresh(dataset, tmp_path, caplog, spoil):
    run, stages = plan(dataset, "pnw", epochs=1), []
    checkpoint = StoredCheckpoint.of_run(Store(tmp_path), "shop", run.method, run.task, run.settings)
    whole = run.fit(Compute(), checkpoint=checkpoint)
    (file,) = tmp_path.glob(".scratch/*")
    file.write_bytes(spoil(file.read_bytes()))
    again = run.fit(Compute(), lambda stage, done, remark: stages.append(stage), checkpoint)
    assert f"{file.name} in {tmp_path} is damaged" in caplog.text
    assert not any(stage.startswith("Resuming") for stage in stages)
    np.testing.assert_allclose(again.final.item_vectors, whole.final.item_vectors, atol=1e-6)
    assert checkpoint.load("fit")


def test_a_finished_run_deletes_its_half_written_checkpoints_and_no_others(tmp_path):
    blobs = Store(tmp_path).blobs
    for name in ("run-fit", ".run-fit.0a1b.part", "other-fit"):
        blobs.write(f".scratch/{name}", b"x")
    StoredCheckpoint(str(tmp_path), "run").discard()
    assert list(blobs.under(".scratch")) == ["other-fit"]
