import os
import re
from contextlib import chdir

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
import yaml

import backlist
from backlist.errors import InputError
from backlist.store import Store
from backlist.store.blobs import Blobs
from backlist_cli.processes import running
from backlist_trainer.fitting.progress import silent
from backlist_trainer.training.checkpoints import StoredCheckpoint
from backlist_trainer.training.compute import Compute
from backlist_trainer.training.tuning import search
from support import SESSION, command, eventually, free_ports, plan


def on_two(cluster):
    return Compute(workers=2, ray_address=cluster.address)


def predictions(artifacts):
    """Inner products, which no rotation of the factors changes."""
    return [
        artifacts.parts.items.vectors[:200] @ artifacts.parts.items.vectors[:200].T,
        artifacts.parts.ratings.vectors,
    ]


def neighbour_table(term):
    table = np.zeros((len(term.items), len(term.items)))
    table[term.items.row_of_value, term.items.values] = term.strengths
    return table


@pytest.mark.parametrize("method", ["tfpgm", "mc-timesvd"])
def test_two_workers_give_the_same_rating_model_as_one(cluster, dataset, method):
    run = plan(dataset, method, exposure_rank=32)
    one, two = run.fit(Compute()), run.fit(on_two(cluster))
    assert two.curve[-1].bytes_sent > 0
    assert two.curve[-1].validation == pytest.approx(one.curve[-1].validation, 1e-4)
    for alone, together in zip(predictions(one.final), predictions(two.final), strict=True):
        np.testing.assert_allclose(together, alone, atol=2e-3 * np.abs(alone).max())
    # Each worker solved half of the items' regressions. Ties among the closest items may fall either way.
    alone, together = (neighbour_table(own.final.neighbours) for own in (one, two))
    assert np.abs(together - alone).sum() < 0.02 * alone.sum()


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("pnw", {"epochs": 6, "patience": 6}),
        ("pnw", {"base": "cmn", "neighbours": 2, "epochs": 2}),
        ("mc-timesvd", {"variant": "published", "epochs": 4, "factors": 4}),
    ],
)
def test_two_workers_learn_about_as_well_as_one(cluster, dataset, method, settings):
    run = plan(dataset, method, **settings)
    one, two = (run.fit(compute).curve[-1].validation for compute in (Compute(), on_two(cluster)))
    assert two == pytest.approx(one, 0.1)


def test_a_killed_worker_resumes_from_the_last_epoch(cluster, s3, dataset):
    run, stages = plan(dataset, "srgnn", epochs=4, patience=4), []
    checkpoint = StoredCheckpoint.of_run(Store(f"{s3}/resumed"), "shop", run.method, run.task, run.settings)

    def kill_once(stage, done, remark):
        if remark.startswith(("epoch 2", "epoch 3")) and "killed" not in stages:
            stages.append("killed")
            # Only among this test's own descendants.
            next(
                child
                for child in psutil.Process().children(recursive=True)
                if "RayTrainWorker" in " ".join(child.cmdline())
            ).kill()
        stages.append(stage)

    fitted = run.fit(on_two(cluster), kill_once, checkpoint)
    assert any(stage.startswith("Resuming after epoch") for stage in stages[stages.index("killed") :])
    assert len(fitted.curve) == 4
    assert fitted.curve[-1].validation == pytest.approx(run.fit(Compute()).curve[-1].validation, 0.05)


def test_workers_discard_a_damaged_checkpoint_and_tell_the_driver(cluster, dataset, tmp_path, caplog):
    run, checkpoint = plan(dataset, "pnw", epochs=1), StoredCheckpoint(str(tmp_path), "run")
    Blobs(tmp_path).write(".scratch/run-fit", b"garbage")
    assert len(run.fit(on_two(cluster), checkpoint=checkpoint).curve) == 1
    assert ".scratch/run-fit" in caplog.text
    assert checkpoint.load("fit")


def test_a_store_that_the_nodes_cannot_see_fails_before_training(cluster, dataset, tmp_path):
    """Here every node shares the disk. A relative path stands in for a folder that only the driver has."""
    (tmp_path / "only-here").mkdir()
    with chdir(tmp_path), pytest.raises(InputError, match=r"2 of the cluster's 2 nodes cannot read.*--store"):
        plan(dataset, "pnw").fit(on_two(cluster), checkpoint=StoredCheckpoint("only-here", "run"))
    with pytest.raises(InputError, match="too few for 3 workers"):
        plan(dataset, "pnw").fit(Compute(workers=3, ray_address=cluster.address))


def test_a_submitted_job_goes_from_a_log_on_s3_to_running_services(cluster, s3, shop):
    store, events, half = f"{s3}/models", pd.read_csv(shop / "train.csv"), 8000
    for name, part in {"a": events[:half], "b": events[half:]}.items():
        Blobs(s3).write(f"logs/it's {name}.csv", part.to_csv(index=False).encode())
    first = backlist.train(
        f"{s3}/logs/it's a.csv", method="pnw", store=store, settings={"epochs": 1, "catch_up": False}
    ).trained.bundle
    with running("serve", "--store", store, "--poll-seconds=0.2") as server, backlist.Client(server.address) as client:
        assert client.recommend("default", session=SESSION).model_version == first.version
        job = ("submit", "--address", cluster.jobs, "train")
        output = command(*job, f"{s3}/logs", "--method=pnw", "--store", store, "--workers=2", "--set=epochs=3").stdout
        version = re.search(r"Published default/(\S+)", output)[1]
        eventually(lambda: client.recommend("default", session=SESSION).model_version == version)
    assert Store(store).manifest("default", version).data.events == len(events)
    assert not Blobs(store).under(".scratch")
    assert (
        "there is no file s3://shop/$(none); x" in command(*job, f"{s3}/$(none); x", "--store", store, status=1).stdout
    )


def test_tune_writes_a_config_that_train_takes(cluster, shop, tmp_path):
    config = tmp_path / "tuned.yaml"
    fixed = ("--set=epochs=3", "--set=dimensions=32", "--set=shared_negatives=256")
    output = command(
        "tune",
        shop / "train.csv",
        "--method=pnw",
        "--trials=3",
        "--output",
        config,
        "--ray-address",
        cluster.address,
        *fixed,
    ).stdout
    assert "BALANCED tail hits" in output
    chosen = yaml.safe_load(config.read_text())
    assert chosen.keys() >= {"strength", "power"}
    command("train", shop / "train.csv", "--method=pnw", "--config", config, "--store", tmp_path)
    settings = Store(tmp_path).load("default").manifest.settings
    assert (settings["dimensions"], settings["strength"], settings["power"]) == (
        32,
        chosen["strength"],
        chosen["power"],
    )


def test_a_job_with_another_token_is_refused(cluster):
    refused = command(
        "submit", "--address", cluster.jobs, "--", "--version", status=1, env=os.environ | {"RAY_AUTH_TOKEN": "other"}
    )
    assert "RAY_AUTH_TOKEN" in refused.stderr
    assert "backlist 0." in command("submit", "--address", cluster.jobs, "--", "--version").stdout


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a GPU that torch cannot use")
def test_a_gpu_that_is_missing_or_unusable_is_named(cluster, dataset):
    run, on_gpu = plan(dataset, "pnw"), Compute(device="cuda", ray_address=cluster.address)
    with pytest.raises(InputError, match="0 GPUs, too few"):
        search(run, {}, "tail", 1, on_gpu, silent)
    node = cluster.nodes.add_node(
        num_cpus=0,
        num_gpus=1,
        object_store_memory=2**27,
        node_ip_address="127.0.0.1",
        dashboard_agent_listen_port=free_ports(1)[0],
    )
    try:
        with pytest.raises(InputError, match="cannot use the GPUs of 1 node"):
            run.fit(on_gpu)
    finally:
        cluster.nodes.remove_node(node)
