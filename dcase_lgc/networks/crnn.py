"""The built-in CRNN. Its weights have the official network's names, so checkpoints move between hosts."""

from collections import OrderedDict

from torch import Tensor, nn

from dcase_lgc.config.schema import Network


class Gate(nn.Module):
    """`glu` is linear(x)·sigmoid(x); `cg`, context gating, is x·sigmoid(linear(x))."""

    def __init__(self, channels: int, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self.linear = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.linear(x.movedim(1, -1)).movedim(-1, 1)
        return mixed * x.sigmoid() if self.kind == "glu" else x * mixed.sigmoid()


def _blocks(net: Network) -> nn.Sequential:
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


class Recurrent(nn.Module):
    def __init__(self, net: Network) -> None:
        super().__init__()
        self.rnn = nn.GRU(
            net.nb_filters[-1],
            net.n_RNN_cell,
            net.rnn_layers,
            batch_first=True,
            dropout=net.dropout_recurrent,
            bidirectional=True,
        )

    def forward(self, frames: Tensor) -> Tensor:
        return self.rnn(frames)[0]


class CRNN(nn.Module):
    def __init__(self, net: Network) -> None:
        super().__init__()
        self.cnn = nn.Sequential(OrderedDict(cnn=_blocks(net)))
        self.rnn = Recurrent(net)
        self.dropout = nn.Dropout(net.dropout)
        self.dense = nn.Linear(2 * net.n_RNN_cell, net.nclass)
        self.dense_softmax = nn.Linear(2 * net.n_RNN_cell, net.nclass) if net.attention else None

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """`[clips, bands, mel frames]` to frame scores `[clips, classes, frames]` and clip scores."""
        maps = self.cnn(inputs.transpose(1, 2).unsqueeze(1))
        features = self.dropout(self.rnn(maps.transpose(1, 2).flatten(2)))
        frames = self.dense(features).sigmoid()
        if self.dense_softmax is None:
            return frames.transpose(1, 2), frames.mean(1)
        attention = self.dense_softmax(features).softmax(-1).clamp(1e-7, 1)
        return frames.transpose(1, 2), (frames * attention).sum(1) / attention.sum(1)
