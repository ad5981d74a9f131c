"""The three published base models. Each scores a row of items for each user, all by the log's numbers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_START_SPREAD = 0.01


def _table(rows: int, width: int) -> nn.Parameter:
    return nn.Parameter(_START_SPREAD * torch.randn(rows, width))


class Gmf(nn.Module):
    """Scores by generalised matrix factorisation, without the authors' final ReLU, which ties all negative scores."""

    def __init__(self, users: int, items: int, dimensions: int) -> None:
        super().__init__()
        self.users, self.items = _table(users, dimensions), _table(items, dimensions)
        self.output = nn.Parameter(torch.ones(dimensions))

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """Returns the scores of a row of items for each user."""
        queries = functional.embedding(users, self.users) * self.output
        return (functional.embedding(items, self.items) * queries.unsqueeze(1)).sum(2)

    def penalty(self) -> Tensor:
        """Returns the L2 penalty on the output weights."""
        return 1e-3 * self.output.square().sum() / 2


class NeuMf(nn.Module):
    """Scores by neural matrix factorisation: the sum of a GMF and a multilayer perceptron."""

    def __init__(self, users: int, items: int) -> None:
        super().__init__()
        self.gmf = Gmf(users, items, 32)
        self.users, self.items = _table(users, 64), _table(items, 64)
        # The first layer, in two halves, so that a user's half is computed once for a row of items.
        self.from_user, self.from_item = nn.Linear(64, 64), nn.Linear(64, 64, bias=False)
        self.rest = nn.Sequential(nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1, bias=False))

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """Returns the scores of a row of items for each user."""
        hidden = self.from_user(functional.embedding(users, self.users)).unsqueeze(1)
        scores: Tensor = self.gmf(users, items) + self.rest(
            hidden + self.from_item(functional.embedding(items, self.items))
        ).squeeze(2)
        return scores

    def penalty(self) -> Tensor:
        """Returns the GMF's L2 penalty."""
        return self.gmf.penalty()


class Cmn(nn.Module):
    """Scores by a collaborative memory network: two hops of attention over an item's users.

    A user is hidden from their own item, since their presence would give it away.
    """

    neighbours: Tensor  # [items, most users]

    def __init__(self, user_vectors: Tensor, item_vectors: Tensor, neighbours: Tensor, batch_size: int) -> None:
        """`neighbours` has a row of users for each item, padded with -1."""
        super().__init__()
        dimensions = user_vectors.shape[1]
        self.users, self.items = nn.Parameter(0.5 * user_vectors), nn.Parameter(0.5 * item_vectors)
        self.outputs = _table(len(user_vectors), dimensions)
        self.neighbours = nn.Buffer(neighbours)
        self.hop = nn.Linear(dimensions, dimensions)
        self.hidden, self.output = nn.Linear(2 * dimensions, dimensions), nn.Linear(dimensions, 1, bias=False)
        nn.init.ones_(self.hop.bias)
        self._decay = 0.1 / batch_size  # The authors add their penalty to a batch's sum, not to its mean.

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """Returns the scores of a row of items for each user."""
        user, item = (functional.embedding(users, self.users).unsqueeze(1), functional.embedding(items, self.items))
        neighbours = self.neighbours[items]
        present = ((neighbours >= 0) & (neighbours != users.view(-1, 1, 1))).to(user.dtype)
        memories, outputs = (
            functional.embedding(neighbours.clamp_min(0), table) for table in (self.users, self.outputs)
        )

        def attend(query: Tensor) -> Tensor:
            # No matrix products: on CUDA their gradients would need Triton, and so a C compiler.
            shares = ((memories * query.unsqueeze(2)).sum(3) + 1e4 * (present - 1)).softmax(2) * present
            return (shares.unsqueeze(3) * outputs).sum(2)

        first = user + item
        recalled = attend(functional.relu(self.hop(first) + attend(first)))
        scores: Tensor = self.output(functional.relu(self.hidden(torch.cat([user * item, recalled], 2)))).squeeze(2)
        return scores

    def penalty(self) -> Tensor:
        """Returns the L2 penalty on the layers' weights."""
        return (
            self._decay
            * torch.stack([layer.weight.square().sum() for layer in (self.hop, self.hidden, self.output)]).sum()
            / 2
        )
