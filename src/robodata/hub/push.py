"""Uploads a LeRobot dataset to the Hub."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import Any

from robodata.checks import validate
from robodata.errors import DataError, Problem, UsageError, count, log
from robodata.formats.lerobot import INFO
from robodata.hub import client, hub_errors
from robodata.hub.card import dataset_card, is_generated
from robodata.options import Describe
from robodata.readers.files import walk
from robodata.readers.lerobot.meta import read_info
from robodata.readers.opening import open_source

_FILES_A_COMMIT = 1000  # the Hub times out on much larger commits
_CARD = "README.md"
_OURS = ("data/", "videos/", "images/", "meta/", "build.json")


def push(root: Path, repo: str, public: bool, overwrite: bool) -> str:
    """Validate, upload, and move the version tag to the finished upload. Returns the dataset's address."""
    repo = repo.removeprefix("hf://datasets/")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repo, re.ASCII):
        raise UsageError(f"the repository is written OWNER/NAME, not {repo!r}")
    hub = client()
    from huggingface_hub.errors import RevisionNotFoundError

    if errors := validate(root).errors:
        problems = [Problem(error.where, f"{error.message} [{error.code}]") for error in errors]
        raise DataError(f"{root} is not valid, so nothing was uploaded; robodata validate says more", problems)
    version = read_info(root)["codebase_version"]
    files: dict[str, Path | bytes] = {path.relative_to(root).as_posix(): path for path in walk(root, ("",))}
    files.setdefault(_CARD, dataset_card(open_source(str(root), Describe()), repo, version).encode())

    with hub_errors(repo):
        api = hub.HfApi()
        address = str(api.create_repo(repo, repo_type="dataset", private=not public, exist_ok=True))
        was_private = api.repo_info(repo, repo_type="dataset").private
        if not was_private and not public:
            raise DataError.at(repo, "exists and is public, so nothing was uploaded", "pass --public to upload to it")
        there = api.list_repo_files(repo, repo_type="dataset")
        if INFO in there and not overwrite:
            raise DataError.at(repo, "already holds a dataset", "pass --overwrite to replace it; its history is kept")
        if _CARD in there and isinstance(files[_CARD], bytes) and not _card_is_ours(api, repo):
            log.warning(f"{repo} has a card of its own, which is kept")
            del files[_CARD]

        # lerobot loads every table that it finds, so none of an earlier upload may stay. info.json goes last.
        stale = [name for name in there if name.startswith(_OURS) and name not in files]
        operations = [hub.CommitOperationDelete(name) for name in stale]
        names = sorted(files, key=lambda name: (name == INFO, name.startswith("meta/")))
        for start in range(0, len(names), _FILES_A_COMMIT):
            batch = names[start : start + _FILES_A_COMMIT]
            log.warning(f"uploading {count(len(batch), 'file')}, after {start:,} of {len(names):,}")
            operations += [hub.CommitOperationAdd(name, files[name]) for name in batch]
            commit = api.create_commit(repo, operations, commit_message="Upload with robodata", repo_type="dataset")
            operations = []
        with contextlib.suppress(RevisionNotFoundError):
            api.delete_tag(repo, tag=version, repo_type="dataset")
        api.create_tag(repo, tag=version, revision=commit.oid, repo_type="dataset")
        if was_private and public:
            api.update_repo_settings(repo, private=False, repo_type="dataset")
    return address


def _card_is_ours(api: Any, repo: str) -> bool:
    """Whether the card on the Hub is one that we wrote and nobody has edited since."""
    return is_generated(Path(api.hf_hub_download(repo, _CARD, repo_type="dataset")).read_text("utf-8", "replace"))
