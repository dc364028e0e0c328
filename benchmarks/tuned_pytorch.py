"""MuCIL's training step in PyTorch, tuned as hard as ours. It is the rival in `train_step.py`.

It has the same four savings: cached tokens; the first block's work on the anchors done once for a batch; only keys and
values from the last block's image rows; and the mean of the embeddings taken before the product with the classes.
Attention and Adam are fused, and the loss may be compiled. Like ours, it may take micro-batches that share the work on
the anchors.
"""

from collections.abc import Callable, Sequence

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, HIDDEN = 768, 12, 2304


def heads(x: torch.Tensor) -> torch.Tensor:
    return x.unflatten(-1, (HEADS, -1)).transpose(-3, -2)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.query = nn.Linear(WIDTH, WIDTH)
        self.key_value = nn.Linear(WIDTH, 2 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, WIDTH))

    def project(self, x: torch.Tensor, first_query: int = 0) -> tuple[torch.Tensor, ...]:
        x = self.norm(x)
        return tuple(map(heads, (self.query(x[:, first_query:]), *self.key_value(x).chunk(2, dim=-1))))

    def finish(self, x: torch.Tensor, attended: torch.Tensor) -> torch.Tensor:
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)

    def forward(self, x: torch.Tensor, first_query: int = 0) -> torch.Tensor:
        return self.finish(x[:, first_query:], functional.scaled_dot_product_attention(*self.project(x, first_query)))

    def shared(self, anchors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Projects the anchors, and lets them attend to each other."""
        query, key, value = self.project(anchors)
        query = query * (WIDTH // HEADS) ** -0.5
        among = (query @ key.mT).float()
        total = among.logsumexp(-1, keepdim=True)
        return query, key, value, total, (among - total).exp().to(value.dtype) @ value

    def with_shared_anchors(
        self, image: torch.Tensor, anchors: torch.Tensor, work: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        """Gives what `forward` does for the image's rows followed by the anchors', which are one set for all."""
        query, key, value = self.project(image)
        own_query, own_key, own_value, total, shared = work
        keys, values = (
            torch.cat([a, b.expand(len(a), -1, -1, -1)], 2) for a, b in ((key, own_key), (value, own_value))
        )
        of_image = functional.scaled_dot_product_attention(query, keys, values)
        # All the anchors together act as one more key, whose logit is the log-sum-exp of theirs.
        weights = torch.cat([own_query @ key.mT, total.expand(len(key), -1, -1, -1)], -1).softmax(-1)
        of_anchors = weights[..., :-1].to(value.dtype) @ value + weights[..., -1:] * shared
        x = torch.cat([image, anchors.expand(len(image), -1, -1)], 1)
        return self.finish(x, torch.cat([of_image, of_anchors.to(of_image.dtype)], 2))


class Mucil(nn.Module):
    def __init__(self, anchors: torch.Tensor, classes: torch.Tensor, matrix: torch.Tensor) -> None:
        super().__init__()
        for name, value in (("anchors", anchors), ("classes", classes), ("matrix", matrix.float())):
            self.register_buffer(name, value)
        self.cls = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.first, self.last, self.norm = Block(), Block(), nn.LayerNorm(WIDTH)
        self.neuron, self.grounding = nn.Linear(WIDTH, 1), nn.Linear(WIDTH, WIDTH)

    def shared(self) -> tuple[torch.Tensor, ...]:
        return self.first.shared(self.anchors[None])

    def forward(
        self, tokens: torch.Tensor, labels: torch.Tensor, share: torch.Tensor, work: Sequence[torch.Tensor] | None
    ) -> torch.Tensor:
        """Returns the mean loss. Without shared `work`, nothing is saved, which is how the savings are checked."""
        image = torch.cat([self.cls.expand(len(tokens), -1, -1), tokens.float()], 1)
        if work is None:
            x = self.last(self.first(torch.cat([image, self.anchors.expand(len(image), -1, -1)], 1)))[
                :, image.shape[1] :
            ]
        else:
            x = self.last(self.first.with_shared_anchors(image, self.anchors[None], work), image.shape[1])
        embeddings = self.norm(x)
        active = self.matrix[labels]
        errors = functional.binary_cross_entropy_with_logits(self.neuron(embeddings)[..., 0], active, reduction="none")
        present, absent = (errors * active).mean() / share, (errors * (1 - active)).mean() / (1 - share)
        loss = functional.cross_entropy(embeddings.mean(dim=1) @ self.classes.T, labels)
        loss = loss + 5 * ((1 - share) * present + share * absent)
        return loss - 10 * functional.cosine_similarity(self.grounding(embeddings), self.anchors, dim=-1).mean()


def step(
    model: Mucil, tokens: torch.Tensor, labels: torch.Tensor, compiled: bool, half: bool, micro_batch: int
) -> Callable[[], float]:
    """Returns a function that takes one step on a batch that lies on the host."""
    device = model.anchors.device
    with torch.no_grad():
        few = tokens[:1].to(device), labels[:1].to(device), model.matrix.mean()
        torch.testing.assert_close(model(*few, model.shared()), model(*few, None), rtol=1e-2, atol=1e-3)
    adam = torch.optim.Adam(model.parameters(), weight_decay=1e-5, fused=True)
    forward, shared = (torch.compile(it, dynamic=False) if compiled else it for it in (model, model.shared))

    def run() -> float:
        adam.zero_grad()
        inputs, targets = tokens.to(device), labels.to(device)
        share = model.matrix[targets].mean()
        with torch.autocast(device.type, torch.bfloat16, enabled=half):
            work = shared()
        leaves = [it.detach().requires_grad_() for it in work]
        total = 0
        for piece in zip(inputs.split(micro_batch), targets.split(micro_batch), strict=True):
            with torch.autocast(device.type, torch.bfloat16, enabled=half):
                loss = forward(*piece, share, leaves) * len(piece[0]) / len(inputs)
            loss.backward()
            total += loss.detach()
        torch.autograd.backward(work, [it.grad for it in leaves])
        adam.step()
        return float(total)

    return run
