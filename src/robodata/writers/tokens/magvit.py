"""The encoder of the MAGVIT2 tokenizer that HMA uses. Attribute names are those of its checkpoint."""

from __future__ import annotations

import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import silu

from robodata.errors import DataError, count, some
from robodata.writers.exports import first_line

_WIDTHS = (128, 128, 256, 256, 512)
CHANNELS = 18
REDUCTION = 2 ** (len(_WIDTHS) - 1)
_PREFIX = "encoder."


def _norm(width: int) -> nn.Module:
    return nn.GroupNorm(32, width, eps=1e-6)


class _Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = _norm(before), nn.Conv2d(before, after, 3, padding=1, bias=False)
        self.norm2, self.conv2 = _norm(after), nn.Conv2d(after, after, 3, padding=1, bias=False)
        self.nin_shortcut = nn.Identity() if before == after else nn.Conv2d(before, after, 1, bias=False)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        change = self.conv1(silu(self.norm1(values), inplace=True))
        return self.conv2(silu(self.norm2(change), inplace=True)) + self.nin_shortcut(values)


def _level(at: int) -> nn.Module:
    before, width = _WIDTHS[max(at - 1, 0)], _WIDTHS[at]
    parts = OrderedDict(block=nn.Sequential(_Residual(before, width), _Residual(width, width)))
    if at < len(_WIDTHS) - 1:
        parts["downsample"] = nn.Conv2d(width, width, 3, stride=2, padding=1)
    return nn.Sequential(parts)


def encoder() -> nn.Module:
    """Maps (N, 3, H, W) in [-1, 1] to (N, 18, H / 16, W / 16), rounded up."""
    last = _WIDTHS[-1]
    return nn.Sequential(
        OrderedDict(
            conv_in=nn.Conv2d(3, _WIDTHS[0], 3, padding=1, bias=False),
            down=nn.Sequential(*map(_level, range(len(_WIDTHS)))),
            mid_block=nn.Sequential(_Residual(last, last), _Residual(last, last)),
            norm_out=_norm(last),
            activation=nn.SiLU(),
            conv_out=nn.Conv2d(last, CHANNELS, 1),
        )
    )


def load(path: Path, remedy: str) -> nn.Module:
    """The encoder with a checkpoint's weights, every one of which must be there and fit."""
    with torch.device("meta"):
        model = encoder()
    wanted = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    weights = _encoder_tensors(path, remedy)
    misfits = {
        "missing": [name for name in wanted if name not in weights],
        "unknown": [name for name in weights if name not in wanted],
        "of another shape": [name for name in wanted if name in weights and weights[name].shape != wanted[name]],
    }
    if found := [f"{count(len(names), 'tensor')} {how} ({some(names, 2)})" for how, names in misfits.items() if names]:
        raise DataError.at(path, f"is not a checkpoint of HMA's MAGVIT2 encoder: {'; '.join(found)}", remedy)
    model.load_state_dict(weights, strict=True, assign=True)
    return model


class _Ignored:
    """Stands in for the objects that a training run saves beside its weights, so that none is imported or run."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _encoder_tensors(path: Path, remedy: str) -> dict[str, torch.Tensor]:
    if not path.is_file():
        raise DataError.at(path, "is a folder, not a checkpoint file", remedy)
    try:
        zipped = zipfile.is_zipfile(path)
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipped else []
        with torch.serialization.safe_globals([(type("Ignored", (_Ignored,), {}), name) for name in foreign]):
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)
    except Exception as error:
        # torch's own text for a refused pickle advises loading it unsafely.
        why = "it is damaged, or holds more than data" if "weights_only" in str(error) else first_line(error)
        raise DataError.at(path, f"cannot be read as a PyTorch checkpoint: {why}", remedy) from None
    tensors = saved.get("state_dict", saved) if isinstance(saved, Mapping) else None
    return {
        name.removeprefix(_PREFIX): tensor
        for name, tensor in (tensors.items() if isinstance(tensors, Mapping) else ())
        if isinstance(name, str) and name.startswith(_PREFIX) and isinstance(tensor, torch.Tensor)
    }
