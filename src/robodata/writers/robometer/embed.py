"""The sentence model, in a process of its own.

Importing sentence-transformers takes many seconds. This way they pass while the clips are encoded, and torch never
enters the caller's process.
"""

from __future__ import annotations

import gc
import importlib.util
import json
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robodata.errors import DataError, RobodataError, require
from robodata.parallel import parent_pipes, receive, send, start_python, stop_python
from robodata.writers.exports import first_line

_NEEDS = ("sentence_transformers", "robometer", "--to robometer")
_REMEDY = "pass --text-model with the name of a sentence-transformers model that can be downloaded, or its folder"
# The whole of the default model. With some of them absent it would still load, and give other vectors.
_KNOWN_FILES = (
    *("modules.json", "config_sentence_transformers.json", "sentence_bert_config.json", "1_Pooling/config.json"),
    *("config.json", "model.safetensors"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.txt"),
)


class Embedder:
    """Starts loading a model. Raises at once if the extra or the model's files are missing.

    The default model is `known`, and trusted to load. Any other is tried before this returns, which sets `width`.
    """

    def __init__(self, model: str, known: bool) -> None:
        if importlib.util.find_spec(_NEEDS[0]) is None:
            require(*_NEEDS)
        self._model = model
        self._process = start_python(__name__, "serve")
        self.close = weakref.finalize(self, stop_python, self._process)
        self.width: int | None = self._ask((model, known))

    def __call__(self, texts: Sequence[str]) -> list[np.ndarray]:
        return list(self._ask(list(texts)))

    def _ask(self, request: object) -> Any:
        send(self._process.stdin, request)  # a process that has ended may have left its reason
        try:
            answer = receive(self._process.stdout)
        except EOFError:
            answer = RobodataError(f"{self._model}: the model's process ended with status {self._process.wait()}")
        if isinstance(answer, RobodataError):
            self.close()
            raise answer
        return answer


def serve() -> None:
    """The model's process. It answers each request once, and ends at its first failure or when its caller does."""
    requests, answers = parent_pipes()
    name, known = receive(requests)
    try:
        source = _find(name, _KNOWN_FILES if known else _KNOWN_FILES[:1])
        if known:
            send(answers, None)
        gc.disable()  # collecting among the imports' objects costs a second and frees next to nothing
        model = load_model(source, all_here=known)
        gc.freeze()
        gc.enable()
        if not known:
            send(answers, tried_width(source, model))
        while True:
            texts = receive(requests)
            send(answers, np.asarray(model.encode(texts, show_progress_bar=False), np.float32))
    except Exception as error:
        cause = f"the sentence model cannot be loaded: {first_line(error)}"
        send(answers, error if isinstance(error, RobodataError) else DataError.at(name, cause, _REMEDY))


def _find(name: str, files: Sequence[str]) -> str:
    """The folder or Hub name to load, once the given files are known to be on this machine."""
    if Path(name).exists() or name.startswith((".", "~")) or Path(name).is_absolute() or name.count("/") > 1:
        modules = Path(name, files[0])
        if not modules.is_file():
            missing = f"is not a sentence-transformers model: it has no {files[0]}"
            raise DataError.at(name, missing if Path(name).exists() else "no such folder", _REMEDY)
    else:
        name = name if "/" in name else f"sentence-transformers/{name}"
        modules, *_ = [_fetch(name, file) for file in files]
    for module in json.loads(modules.read_bytes()):
        if not module["type"].startswith("sentence_transformers."):
            raise DataError.at(name, f"the model wants to run code of its own ({module['type']})", _REMEDY)
    return name


def _fetch(name: str, file: str) -> Path:
    """Return a model's file from the cache, and download it only if it is not there."""
    hub = require("huggingface_hub", *_NEEDS[1:])
    cached = hub.try_to_load_from_cache(name, file)
    return Path(cached if isinstance(cached, str) else hub.hf_hub_download(name, file))


def load_model(source: str, all_here: bool = False) -> Any:
    # On the CPU: the texts are few, and the vectors then do not depend on a GPU being there.
    return require(*_NEEDS).SentenceTransformer(source, device="cpu", local_files_only=all_here)


def tried_width(source: str, model: Any) -> int:
    """Return the vector width, after checking that two loads agree: transformers fills missing weights at random."""
    first, second = (loaded.encode(["pick up the cube"])[0] for loaded in (model, load_model(source)))
    if not np.allclose(first, second, atol=1e-5):
        raise DataError.at(source, "the weights are not those of the model that its config.json describes", _REMEDY)
    return len(first)
