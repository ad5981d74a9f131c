"""The optimiser's step in a data-parallel fit."""

import torch

from backlist_trainer.fitting.collectives import Collectives


def optimizer_step(
    optimizer: torch.optim.Optimizer, collectives: Collectives, largest_norm: float | None = None
) -> None:
    """Takes one step on the sum of all workers' gradients, clipped to `largest_norm`, and then clears them."""
    parameters = optimizer.param_groups[0]["params"]
    if collectives.size > 1:
        gradients = [parameter.grad for parameter in parameters]
        total = collectives.sum(torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient, part in zip(gradients, total.split([one.numel() for one in gradients]), strict=True):
            gradient.copy_(part.view_as(gradient))
    if largest_norm:
        torch.nn.utils.clip_grad_norm_(parameters, largest_norm)
    optimizer.step()
    optimizer.zero_grad()
