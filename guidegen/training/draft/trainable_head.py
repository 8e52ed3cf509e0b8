"""An EAGLE head with standardised inputs, which trains faster and is saved as a plain head."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from guidegen.backends.hf.eagle.head import EagleHead
from guidegen.training.draft.batch import TrainingBatch

_NOISE = 0.1  # The most uniform noise that is added to a feature, in standard deviations.


class Standardiser(nn.Module):
    """Subtracts a sample's mean, [hidden], and divides by its one standard deviation, `spread`.

    The head has no input norm, and features are many times larger than embeddings.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        variance, mean = torch.var_mean(sample.cpu().float(), dim=0, correction=0)
        self.register_buffer("mean", mean)
        self.register_buffer("spread", variance.mean().sqrt().clamp(min=1e-3))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.spread


class TrainableHead(nn.Module):
    """Wraps an EagleHead, centring its inputs and scaling its inputs and outputs to unit variance.

    The names of its modules and buffers are keys in the checkpoints of unfinished runs.
    """

    def __init__(self, config: Any, embeddings: Tensor, features: Tensor) -> None:
        """`embeddings` and `features` are samples of the inputs, each [tokens, hidden]."""
        super().__init__()
        self.head = EagleHead(config)
        self.embeddings, self.features = Standardiser(embeddings), Standardiser(features)
        self.head.fc.bias.data = self.features.mean / self.features.spread

    def forward(self, batch: TrainingBatch, embeddings: Tensor, depth: int) -> Iterator[Tensor]:
        """Yield the predicted features, [queries, hidden], for each of `depth` draft steps.

        The first step starts from the model's features, and each later one from the step before.
        """
        head, embeddings = self.head, self.embeddings(embeddings)
        features = self.features(batch.features)
        if self.training:
            features = features + torch.empty_like(features).uniform_(-_NOISE, _NOISE)
        entries = head.entries(embeddings, features)
        rotation = head.rotation(batch.positions, entries)
        true_states, drafted = head.keys_and_values(entries, rotation), list[Tensor]()
        embeddings, entries, rotation = (t[batch.queries] for t in (embeddings, entries, rotation))
        for level in range(1, depth + 1):
            attended = batch.attend(head.queries(entries, rotation), true_states, drafted)
            predicted = head.predict(entries, attended).float() * self.features.spread
            yield predicted
            if level < depth:
                entries = head.entries(embeddings, self.features(predicted.detach().roll(1, 0)))
                drafted.append(head.keys_and_values(entries, rotation))

    @torch.no_grad()
    def published(self) -> dict[str, Tensor]:
        """Return the tensors of an equivalent plain head, with the standardisation folded in."""
        tensors: dict[str, Tensor] = dict(self.head.state_dict())
        scalers, halves = (self.embeddings, self.features), tensors["fc.weight"].chunk(2, dim=1)
        weight = torch.cat([h / s.spread for h, s in zip(halves, scalers, strict=True)], dim=1)
        mean = torch.cat([scaler.mean for scaler in scalers])
        tensors |= {"fc.weight": weight, "fc.bias": tensors["fc.bias"] - weight @ mean}
        # What writes to the residual stream is scaled up, and what reads it without a norm, down.
        for name, tensor in tensors.items():
            if name.split(".")[-2] in ("fc", "o_proj", "down_proj"):
                tensors[name] = tensor * self.features.spread
            elif name.split(".")[-2] in ("q_proj", "k_proj", "v_proj"):
                tensors[name] = tensor / self.features.spread
        return {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
