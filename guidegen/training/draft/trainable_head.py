"""A head in the form that learns fastest, which becomes a plain one when it is saved."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from guidegen.backends.hf.eagle.head import EagleHead
from guidegen.training.draft.batch import TrainingBatch

_NOISE = 0.1  # the most that is added to a feature, in units of the spread


class Standardiser(nn.Module):
    """The head has no input norm, and features are many times larger than embeddings."""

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
    """Its inputs are centred, and inputs and outputs are in units of their spread."""

    def __init__(self, config: Any, embeddings: Tensor, features: Tensor) -> None:
        """The tensors are samples of the inputs."""
        super().__init__()
        self.head = EagleHead(config)
        self.embeddings, self.features = Standardiser(embeddings), Standardiser(features)
        self.head.fc.bias.data = self.features.mean / self.features.spread

    def forward(self, batch: TrainingBatch, embeddings: Tensor, depth: int) -> Iterator[Tensor]:
        """The queries' predictions from true features, and then from ever deeper guesses."""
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
        """The tensors of a plain head that computes the same."""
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
