"""The built-in CRNN. Its weights have the official network's names, so checkpoints move between hosts."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcase_lgc.config import schema
from dcase_lgc.networks.contract import Network, Output


class Gate(nn.Module):
    """`glu` is linear(x)·sigmoid(x); `cg`, context gating, is x·sigmoid(linear(x))."""

    def __init__(self, channels: int, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self.linear = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.linear(x.movedim(1, -1)).movedim(-1, 1)
        return mixed * x.sigmoid() if self.kind == "glu" else x * mixed.sigmoid()


def _blocks(net: schema.Network) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for i, (inputs, outputs) in enumerate(zip([1, *net.nb_filters], net.nb_filters, strict=False)):
        layers[f"conv{i}"] = nn.Conv2d(inputs, outputs, net.kernel_size[i], net.stride[i], net.padding[i])
        layers[f"batchnorm{i}"] = nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.99)
        if net.activation in ("glu", "cg"):
            layers[f"{net.activation}{i}"] = Gate(outputs, net.activation)
        else:
            layers[f"relu{i}"] = nn.ReLU() if net.activation == "relu" else nn.LeakyReLU(0.2)
        layers[f"dropout{i}"] = nn.Dropout(net.dropout)
        layers[f"pooling{i}"] = nn.AvgPool2d(net.pooling[i])
    return nn.Sequential(layers)


class CNN(nn.Module):
    """`[clips, bands, mel frames]` to `[clips, frames, net.nb_filters[-1]]`."""

    def __init__(self, net: schema.Network) -> None:
        super().__init__()
        self.cnn = _blocks(net)

    def forward(self, mel: Tensor) -> Tensor:
        return self.cnn(mel.transpose(1, 2).unsqueeze(1)).transpose(1, 2).flatten(2)


class FrameNetwork(Network):
    """The start of both shipped networks: the CNN's frames, joined with any embeddings as in the official CRNN."""

    def __init__(self, options: Any, config: schema.Config) -> None:
        super().__init__(options, config)
        self.cnn = CNN(config.net) if config.net.use_cnn else None

    def add_fusion(self) -> None:
        """Built last, as in the official CRNN, so that a seed gives the same weights."""
        net = self.config.net
        size, added = net.nb_filters[-1], net.embedding_size
        if not net.use_embeddings:
            return
        self.reads = ("mel", "embeddings")
        if net.fusion == "frame":
            self.frame_embs_encoder, added = nn.GRU(added, 512, batch_first=True, bidirectional=True), 1024
        if net.fusion in ("frame", "global"):
            self.shrink_emb, added = nn.Sequential(nn.Linear(added, size), nn.LayerNorm(size)), size
        self.cat_tf = nn.Linear(added + size if self.cnn else added, size)

    def frames(self, mel: Tensor, embeddings: Tensor | None) -> Tensor:
        """`[clips, frames, net.nb_filters[-1]]`."""
        parts = [self.cnn(mel)] if self.cnn else []
        if embeddings is None:
            return parts[0]
        joined = torch.cat([*parts, self._on_frames(embeddings.float(), self.config.clip_frames)], dim=2)
        return self.cat_tf(self.dropout(joined))

    def _on_frames(self, embeddings: Tensor, frames: int) -> Tensor:
        match self.config.net.fusion:
            case "frame":
                return self.shrink_emb(self.frame_embs_encoder(embeddings.mT)[0][:, -1:]).expand(-1, frames, -1)
            case "global":
                return self.shrink_emb(embeddings.mean(2))[:, None].expand(-1, frames, -1)
            case _ if embeddings.shape[2] == frames:
                return embeddings.mT
            case "interpolate":
                return F.interpolate(embeddings, frames, mode="nearest-exact").mT
        return F.adaptive_avg_pool1d(embeddings, frames).mT


class CRNN(FrameNetwork):
    def __init__(self, options: Network.Options, config: schema.Config) -> None:
        super().__init__(options, config)
        net = config.net
        sizes = (net.nb_filters[-1], net.n_RNN_cell, net.rnn_layers)
        gru = nn.GRU(*sizes, batch_first=True, dropout=net.dropout_recurrent, bidirectional=True)
        self.rnn = nn.ModuleDict({"rnn": gru})
        self.add_head(2 * net.n_RNN_cell)
        self.add_fusion()

    def forward(self, mel: Tensor, embeddings: Tensor | None = None) -> Output:
        return self.head(self.rnn["rnn"](self.frames(mel, embeddings))[0])
