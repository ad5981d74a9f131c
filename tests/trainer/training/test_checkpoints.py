import numpy as np
import pytest

from backlist.store import Store
from backlist_trainer.training.checkpoints import StoredCheckpoint
from backlist_trainer.training.compute import Compute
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
    np.testing.assert_allclose(again.final.parts.items.vectors, whole.final.parts.items.vectors, atol=1e-6)
    assert checkpoint.load("fit")


def test_a_finished_run_deletes_its_half_written_checkpoints_and_no_others(tmp_path):
    blobs = Store(tmp_path).blobs
    for name in ("run-fit", ".run-fit.0a1b.part", "other-fit"):
        blobs.write(f".scratch/{name}", b"x")
    StoredCheckpoint(str(tmp_path), "run").discard()
    assert list(blobs.under(".scratch")) == ["other-fit"]


@pytest.mark.parametrize("method", ["srgnn", "tfpgm"])
def test_a_checkpoint_of_the_first_release_is_passed_over(dataset, tmp_path, method):
    run, stages = plan(dataset, method, epochs=1), []
    checkpoint = StoredCheckpoint.of_run(Store(tmp_path), "shop", run.method, run.task, run.settings)
    whole = run.fit(Compute(), checkpoint=checkpoint)
    saved = checkpoint.load("fit")
    epoch = {"model": saved["latest"]["model"], "tuned": {"trend": (0, 0.0), "exposure": (0.0, False, 0.2)}}
    checkpoint.save("fit", {"curve": saved["curve"], "best": epoch, "latest": epoch})
    again = run.fit(Compute(), lambda stage, done, remark: stages.append(stage), checkpoint)
    assert set(stages) == {"Fitting", "Fitting the neighbours"}
    np.testing.assert_array_equal(again.final.parts.items.vectors, whole.final.parts.items.vectors)
