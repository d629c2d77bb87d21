"""The built-in CRNN. Its weights have the official network's names, so checkpoints move between hosts."""

from collections import OrderedDict

from torch import Tensor, nn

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


class CRNN(Network):
    def __init__(self, options: Network.Options, config: schema.Config) -> None:
        super().__init__(options, config)
        net, self.cnn = config.net, CNN(config.net)
        sizes = (net.nb_filters[-1], net.n_RNN_cell, net.rnn_layers)
        self.rnn = nn.ModuleDict(
            {"rnn": nn.GRU(*sizes, batch_first=True, dropout=net.dropout_recurrent, bidirectional=True)}
        )
        self.add_head(2 * net.n_RNN_cell)

    def forward(self, mel: Tensor) -> Output:
        return self.head(self.rnn["rnn"](self.cnn(mel))[0])
