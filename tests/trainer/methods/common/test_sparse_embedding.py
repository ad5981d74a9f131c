"""Row-wise Adagrad."""

import torch

from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.common.sparse_embedding import SparseEmbedding


def test_sparse_rows_follow_the_true_gradient_and_leave_other_rows_alone():
    torch.manual_seed(0)
    weights, pulls = torch.randn(6, 4), torch.randn(3, 4)
    table = SparseEmbedding(weights.clone(), Worker())
    touched = table.read(torch.tensor([4, 1]), torch.tensor([0, 1, 0]))
    (touched.vectors * pulls).sum().backward()
    table.update(touched, 0.1)
    (torch.nn.functional.normalize(weights.requires_grad_())[[4, 1, 4]] * pulls).sum().backward()
    steps = weights.grad / weights.grad.square().mean(1, keepdim=True).add(1e-12).sqrt()
    torch.testing.assert_close(table.weights, weights.detach() - 0.1 * steps)
