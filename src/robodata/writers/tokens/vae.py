"""The encoder of Stable Video Diffusion's VAE, through diffusers."""

from __future__ import annotations

import json
from pathlib import Path

import torch
from torch import nn

from robodata.errors import DataError, count, require, some
from robodata.writers.exports import first_line

_CLASS = "AutoencoderKLTemporalDecoder"


class _Mean(nn.Module):
    """Pictures to the mean of their latents, neither sampled nor scaled."""

    def __init__(self, vae: nn.Module) -> None:
        super().__init__()
        self.vae = vae
        self.channels, self.reduction = vae.config.latent_channels, 2 ** (len(vae.config.block_out_channels) - 1)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        return self.vae.encode(pictures).latent_dist.mean


def model_folder(path: Path) -> Path:
    """The VAE's folder, given that or the whole pipeline's."""
    return path / "vae" if (path / "vae").is_dir() else path


def load(path: Path, remedy: str) -> nn.Module:
    diffusers = require("diffusers", "tokens", "--encoder temporalvae")
    folder = model_folder(path)
    try:
        saved_as = json.loads((folder / "config.json").read_bytes())["_class_name"]
    except (OSError, ValueError, KeyError, TypeError):
        raise DataError.at(path, "is not the folder of a diffusers model: no config.json names one", remedy) from None
    if saved_as != _CLASS:
        raise DataError.at(folder, f"the model is {saved_as}, not {_CLASS}", remedy)
    only_half = [file.name for file in folder.glob("*.safetensors")] == ["diffusion_pytorch_model.fp16.safetensors"]
    level = diffusers.logging.get_verbosity()
    diffusers.logging.set_verbosity(diffusers.logging.CRITICAL)  # its faults are reported below
    try:
        vae, loading = getattr(diffusers, _CLASS).from_pretrained(
            folder,
            variant="fp16" if only_half else None,
            use_safetensors=True,
            local_files_only=True,
            low_cpu_mem_usage=False,
            output_loading_info=True,
        )
    except Exception as error:
        raise DataError.at(folder, f"the VAE cannot be loaded: {first_line(error)}", remedy) from None
    finally:
        diffusers.logging.set_verbosity(level)
    # diffusers leaves what a file lacks at random values.
    if misfits := sorted({*loading["missing_keys"], *loading["unexpected_keys"]}):
        cause = f"the weights do not fit config.json in {count(len(misfits), 'tensor')} ({some(misfits, 2)})"
        raise DataError.at(folder, cause, remedy)
    vae.decoder = None
    return _Mean(vae)
