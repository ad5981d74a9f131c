"""Fits on the second device, and prints what it counted: on_second_device.py LOG RANK SIZE RENDEZVOUS_FILE."""

import json
import sys
import zlib
from unittest.mock import patch

import torch
from torch import distributed

from backlist_trainer.fitting import devices
from backlist_trainer.fitting.loop import fit
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.readers.dataset import read_dataset
from support import plan
from trainer.fitting import second_device

FITS = {
    "srgnn": ("srgnn", {"dimensions": 16, "batch_size": 1024}),
    "srgnn, more steps": ("srgnn", {"dimensions": 16, "batch_size": 128}),
    "srgnn, published": ("srgnn", {"variant": "published", "dimensions": 16, "batch_size": 1024}),
    "pnw": ("pnw", {"dimensions": 16, "batch_size": 1024}),
    "pnw, more steps": ("pnw", {"dimensions": 16, "batch_size": 128}),
    **{base: ("pnw", {"base": base, "neighbours": 2, "batch_size": 2048}) for base in ("neumf", "cmn")},
    "pnw, published": ("pnw", {"variant": "published", "batch_size": 2048}),
    "tfpgm": ("tfpgm", {"exposure_rank": 16}),
    "tfpgm, published": ("tfpgm", {"variant": "published"}),
    "mc-timesvd": ("mc-timesvd", {"exposure_rank": 16}),
    "mc-timesvd, published": ("mc-timesvd", {"variant": "published", "factors": 4}),
}
FAULTS = {
    "mixed devices": lambda tensor: tensor + torch.ones(2),
    "numpy": lambda tensor: tensor.numpy(),
    "a CPU generator": lambda tensor: tensor.normal_(generator=torch.Generator()),
    "an integer product": lambda tensor: tensor.long() @ tensor.long(),
    "an outer product": lambda tensor: torch.bmm(tensor.view(1, 2, 1), tensor.view(1, 1, 2)),
    "a tensor for the driver": second_device.refuse_device_tensors,
}


def is_caught(fault, device):
    try:
        fault(torch.ones(2, device=device))
    except second_device.DeviceFault:
        return True
    return False


def counted(run, worker):
    second_device.reset()
    task = run.task.shard(run.method.audience, worker.rank, worker.size) if worker.size > 1 else run.task
    fitted = fit(run.method, task, run.settings, worker)
    second_device.refuse_device_tensors(fitted)
    counts = {kind: own.total() for kind, own in second_device.COUNTS.items()}
    steps = sum(count for (name, place), count in second_device.COUNTS["op"].items() if name == "_softmax")
    items = zlib.crc32(fitted.final.parts.items.vectors.tobytes())
    return {"loss": fitted.curve[-1].loss, "items": items, "steps": steps, **counts}


def main(log, rank, size, rendezvous):
    device, dataset = second_device.install(), read_dataset(log)[0]
    if size > 1:
        distributed.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=size)
    results = {"missed": [name for name, fault in FAULTS.items() if not is_caught(fault, device)]}
    # Only the first worker has bfloat16, as in a cluster of old and new nodes.
    with patch.object(devices.torch.cpu, "get_capabilities", lambda: {"amx_bf16": rank == 0}):
        for name, (method, settings) in FITS.items():
            run = plan(dataset, method, epochs=1, catch_up=False, **settings)
            results[name] = counted(run, Worker(device, rank, size))
            if size == 1:
                results[name]["on_cpu"] = fit(run.method, run.task, run.settings, Worker()).curve[-1].loss
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
