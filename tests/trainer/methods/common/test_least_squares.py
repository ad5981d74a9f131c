"""The batched linear algebra of the rating methods."""

import torch

from backlist_trainer.methods.common import least_squares


def test_inverses_and_determinants_are_right_across_blocks(monkeypatch):
    monkeypatch.setattr(least_squares, "_BLOCK_ROWS", 4)
    roots = torch.randn(11, 3, 3, generator=torch.Generator().manual_seed(0))
    matrices = roots @ roots.mT + torch.eye(3)
    torch.testing.assert_close(least_squares.inverse(matrices), torch.linalg.inv(matrices))
    torch.testing.assert_close(least_squares.log_determinants(matrices), matrices.logdet())
