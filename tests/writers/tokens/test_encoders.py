import argparse
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import support
from support.exports import Tokens, drawn_weights
from support.h2r import write_h2r
from support.stamps import stamps

import robodata
from robodata.errors import DataError, RobodataError, UsageError
from robodata.options import Export, Job, Run
from robodata.plan.build import make_plan
from robodata.writers.tokens.encoders import choose_encoder

pytestmark = pytest.mark.extras


class MakesAFolder:
    def __reduce__(self):
        return Path.mkdir, (Path("ran"),)


class CallsTheSystem:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.fixture(scope="module")
def weights():
    from robodata.writers.tokens.magvit import encoder

    return drawn_weights({f"encoder.{name}": tuple(value.shape) for name, value in encoder().state_dict().items()})


@pytest.fixture(scope="module")
def checkpoint(weights, tmp_path_factory):
    """As a training run saves it: with other tensors, and with objects that are no data."""
    import torch

    path = tmp_path_factory.mktemp("magvit") / "magvit2.ckpt"
    others = {"decoder.conv_in.weight": torch.ones(2), "model_ema.encoderconv_inweight": torch.ones(2)}
    torch.save({"state_dict": {**weights, **others}, "hyper_parameters": argparse.Namespace(rate=1)}, path)
    return path


@pytest.fixture(scope="module")
def vae(tmp_path_factory):
    import torch
    from diffusers import AutoencoderKLTemporalDecoder

    torch.manual_seed(0)
    model = AutoencoderKLTemporalDecoder(down_block_types=["DownEncoderBlock2D"] * 4, block_out_channels=[32] * 4)
    folder = tmp_path_factory.mktemp("pipeline")
    model.save_pretrained(folder / "vae")
    return model.eval(), folder


def magvit(checkpoint, **settings):
    return choose_encoder(Export(weights=checkpoint, device="cpu", **settings), runs_here=True)


def test_magvit_matches_the_reference_encoder(weights, checkpoint):
    import torch

    from robodata.writers.tokens.magvit import load

    check = np.load(support.sample("magvit_encoder_check.npz"))
    shapes = {name: json.loads(shape) for name, shape in zip(check["names"].tolist(), check["shapes"].tolist())}
    assert {name: list(value.shape) for name, value in weights.items()} == shapes
    pictures = check["image"][None]
    latent = load(checkpoint, "")(torch.from_numpy(pictures).permute(0, 3, 1, 2) / 127.5 - 1)[0]
    np.testing.assert_allclose(latent.detach(), check["latent"], atol=1e-4)
    np.testing.assert_array_equal(magvit(checkpoint)(pictures)[0], check["tokens"])
    np.testing.assert_allclose(magvit(checkpoint, no_quantize=True)(pictures)[0], check["latent"], atol=2e-3)


def test_magvit_through_the_command(weights, checkpoint):
    assert (len(weights), sum(value.numel() for value in weights.values())) == (87, 24_964_498)
    source, size = write_h2r("data", [3, 2], (40, 32)), (40, 32)
    support.robodata("convert", source, "--to", "tokens", "--weights", checkpoint, "--original-res", "--device", "cpu")
    tokens = Tokens("data_tokens")
    pictures = np.concatenate([stamps(0, 3, 0, size), stamps(1, 2, 0, size)])
    latents = np.concatenate([magvit(checkpoint, no_quantize=True)(picture[None]) for picture in pictures])
    bits = tokens.video[:, None] >> np.arange(18)[:, None, None] & 1
    assert bits.shape == latents.shape == (5, 18, 2, 3)
    assert (bits == (latents > 0))[np.abs(latents) > 1e-4].all()
    assert tokens.ids.tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("uint32", 16, 16, None, 262144, True)),
        ({"no_quantize": True}, ("float16", 16, 16, 18, 262144, False)),
        ({"encoder": "temporalvae"}, ("float16", 32, 32, 4, None, False)),
    ],
)
def test_the_metadata_of_each_mode(checkpoint, vae, settings, expected):
    export = Export(weights=vae[1] if "encoder" in settings else checkpoint, **settings)
    job = Job("convert", (str(write_h2r("data", [1])),), Path("out"), "tokens", export=export)
    metadata, keys = make_plan(job).writer.metadata, "token_dtype h w latent_channels vocab_size quantized"
    assert tuple(metadata[key] for key in keys.split()) == expected


def test_new_weights_are_a_new_job(checkpoint):
    copy = shutil.copy(checkpoint, "copy.ckpt")
    job = Job("convert", (str(write_h2r("data", [1])),), Path("o"), "tokens", export=Export(weights=copy))
    before = make_plan(job).fingerprint
    os.utime(copy, (1, 1))
    assert make_plan(job).fingerprint != before


def test_the_vae_gives_the_unscaled_mean(vae):
    import torch

    (model, folder), size = vae, (70, 48)
    export = Export(encoder="temporalvae", weights=folder, original_res=True, device="cpu")
    robodata.convert(write_h2r("data", [3], size), "out", to="tokens", export=export)
    with torch.no_grad():
        expected = model.encode(torch.from_numpy(stamps(0, 3, 0, size)).permute(0, 3, 1, 2) / 127.5 - 1)
    assert Tokens("out").video.shape == (3, 4, 6, 8)
    np.testing.assert_allclose(Tokens("out").video, expected.latent_dist.mean, atol=2e-3)


def refused(error, message, **settings):
    with pytest.raises(error, match=message):
        robodata.convert(write_h2r("data", [1]), "out", to="tokens", export=Export(**settings))
    assert not list(Path().glob("*out*"))


def test_a_checkpoint_of_another_model_is_refused(weights, checkpoint, vae):
    import torch

    small = {
        name: value if value.numel() < 5000 else torch.zeros(1).expand(value.shape) for name, value in weights.items()
    }
    for saved, message in [
        ({"conv1.weight": torch.ones(1)}, "87 tensors missing"),
        ([1, 2], "87 tensors missing"),
        ({**small, "encoder.down.0.block.2.norm1.bias": torch.ones(128)}, r"1 tensor unknown \(down.0.block.2"),
        ({**small, "encoder.conv_out.bias": torch.ones(14)}, r"1 tensor of another shape \(conv_out.bias"),
    ]:
        torch.save(saved, "other.ckpt")
        refused(DataError, f"other.ckpt: is not a checkpoint of HMA's MAGVIT2 encoder: {message}", weights="other.ckpt")
    with checkpoint.open("rb") as file:
        Path("torn.ckpt").write_bytes(file.read(100_000))
    refused(DataError, "torn.ckpt: cannot be read as a PyTorch checkpoint", weights="torn.ckpt")
    refused(DataError, "is a folder, not a checkpoint", weights=vae[1])

    torch.save({**small, "encoder.conv_out.bias": torch.full((18,), torch.nan)}, "nan.ckpt")
    with pytest.raises(RobodataError, match="gives NaN"):
        magvit("nan.ckpt")(stamps(0, 1, 0, (16, 16)))


@pytest.mark.parametrize("payload", [MakesAFolder(), CallsTheSystem()])
@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_in_a_checkpoint_is_run(payload, zipped):
    import torch

    torch.save({"state_dict": payload}, "code.ckpt", _use_new_zipfile_serialization=zipped)
    refused(DataError, "code.ckpt", weights="code.ckpt")
    assert not Path("ran").exists()


def test_a_folder_of_another_model_is_refused(checkpoint, vae):
    refused(DataError, "is not the folder of a diffusers model", encoder="temporalvae", weights=checkpoint)
    folder = Path(shutil.copytree(vae[1] / "vae", "other"))
    config = json.loads((folder / "config.json").read_text())
    for change, message in [
        ({"_class_name": "AutoencoderKL"}, "the model is AutoencoderKL, not"),
        ({"layers_per_block": 2}, "the weights do not fit config.json"),
        ({"latent_channels": 8}, "the VAE cannot be loaded"),
    ]:
        (folder / "config.json").write_text(json.dumps({**config, **change}))
        refused(DataError, message, encoder="temporalvae", weights=folder)
    (folder / "diffusion_pytorch_model.safetensors").unlink()
    refused(DataError, "the VAE cannot be loaded", encoder="temporalvae", weights=folder)


@pytest.mark.parametrize("device", ["gpu", "cuda:99"])
def test_a_device_that_is_not_there_is_refused(checkpoint, device):
    refused(UsageError, f"--device {device} cannot be used", weights=checkpoint, device=device)


def test_workers_share_a_gpu_sparingly(checkpoint):
    export, run = Export(weights=checkpoint, device="cuda"), Run(executor="ray")
    job = Job("convert", (str(write_h2r("data", [1])),), Path("out"), "tokens", export=export, run=run)
    assert make_plan(job).writer.sizing().most_workers == 4
