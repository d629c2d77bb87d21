"""The CRNN's convolutions, with Conformer blocks (Gulati et al.) in place of its GRU."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from dcase_lgc.config.schema import Config, DropRate, Section, Size
from dcase_lgc.errors import UserError
from dcase_lgc.networks.contract import Output
from dcase_lgc.networks.crnn import FrameNetwork


class Block(nn.Module):
    """Half a feed-forward step, attention, a convolution, and the other half. Only the convolution knows of order."""

    def __init__(self, size: int, heads: int, kernel_size: int, dropout: float) -> None:
        super().__init__()
        self.first, self.last = (
            nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 4 * size), nn.SiLU(), nn.Linear(4 * size, size))
            for _ in range(2)
        )
        self.heads, self.to_heads = heads, nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 3 * size))
        self.from_heads = nn.Linear(size, size)
        self.gate = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 2 * size), nn.GLU())
        self.depthwise = nn.Conv1d(size, size, kernel_size, padding="same", groups=size)
        self.pointwise = nn.Sequential(nn.LayerNorm(size), nn.SiLU(), nn.Linear(size, size))
        self.dropout, self.norm = nn.Dropout(dropout), nn.LayerNorm(size)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.dropout(self.first(x)) / 2
        queries, keys, values = self.to_heads(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        x = x + self.dropout(self.from_heads(attended))
        x = x + self.dropout(self.pointwise(self.depthwise(self.gate(x).mT).mT))
        return self.norm(x + self.dropout(self.last(x)) / 2)


class Conformer(FrameNetwork):
    class Options(Section):
        layers: Annotated[int, Field(ge=1, le=64)] = 2
        heads: Size = 4
        kernel_size: Size = 15
        dropout: DropRate = 0.1

    def __init__(self, options: Options, config: Config) -> None:
        super().__init__(options, config)
        size = config.net.nb_filters[-1]
        if size % options.heads:
            raise UserError(f"net.extra.heads: {options.heads} doesn't divide {size}, the last of net.nb_filters.")
        self.blocks = nn.Sequential(
            *(Block(size, options.heads, options.kernel_size, options.dropout) for _ in range(options.layers))
        )
        self.add_head(size)
        self.add_fusion()

    def forward(self, mel: Tensor, embeddings: Tensor | None = None) -> Output:
        return self.head(self.blocks(self.frames(mel, embeddings)))
