"""Uploads a LeRobot dataset to the Hub."""

from __future__ import annotations

import contextlib
import hashlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robodata.checks import validate
from robodata.errors import DataError, Problem, count, log, some
from robodata.formats.lerobot import INFO
from robodata.hub import client, hub_errors
from robodata.hub.card import dataset_card, is_generated
from robodata.options import Describe
from robodata.readers.files import walk
from robodata.readers.lerobot.meta import read_info
from robodata.readers.opening import open_source
from robodata.storage.hub import repository_of

_FILES_A_COMMIT = 99  # the Hub advises under 100; a deletion counts too
_CARD = "README.md"
_OURS = ("data/", "videos/", "images/", "meta/", "build.json")

Content = Path | bytes
Change = tuple[str, Content | None]  # a file's name and its new content, or None to delete it


def push(root: Path, repo: str, public: bool, overwrite: bool) -> str:
    """Validate, upload, and move the version tag to the finished upload. Returns the dataset's address."""
    repo = repository_of(repo)
    hub = client()
    if errors := validate(root).errors:
        problems = [Problem(error.where, f"{error.message} [{error.code}]") for error in errors]
        raise DataError(f"{root} is not valid, so nothing was uploaded; robodata validate says more", problems)
    version = read_info(root)["codebase_version"]
    files: dict[str, Content] = {path.relative_to(root).as_posix(): path for path in walk(root, ("",))}
    files.setdefault(_CARD, dataset_card(open_source(str(root), Describe()), repo, version).encode())

    with hub_errors(repo):
        api = hub.HfApi()
        address = str(api.create_repo(repo, repo_type="dataset", private=not public, exist_ok=True))
        was_private = api.repo_info(repo, repo_type="dataset").private
        if not was_private and not public:
            raise DataError.at(repo, "exists and is public, so nothing was uploaded", "pass --public to upload to it")
        entries = api.list_repo_tree(repo, repo_type="dataset", recursive=True)
        there = {entry.path: entry for entry in entries if hasattr(entry, "blob_id")}
        if _CARD in there and isinstance(files[_CARD], bytes) and not _card_is_ours(api, repo):
            log.info(f"{repo} has a card of its own, which is kept")
            del files[_CARD]
        changes = _changes(files, there)
        if not overwrite:
            _check_nothing_is_replaced(api, repo, version, there, changes)

        commit = _commit(api, repo, changes)
        if was_private and public:
            api.update_repo_settings(repo, private=False, repo_type="dataset")
        _move_tag(api, repo, version, commit)
    return address


def _changes(files: Mapping[str, Content], there: Mapping[str, Any]) -> list[Change]:
    """What turns the repository into the dataset, in an order in which no commit passes for a whole one too early.

    Readers know a dataset by its info.json, so that goes last, and an old one is first removed unless one commit does
    it all. lerobot loads every table that it finds, so none of an earlier upload may stay.
    """
    stale: list[Change] = [(name, None) for name in there if name.startswith(_OURS) and name not in files]
    names = [name for name in files if name != INFO and not _is_uploaded(files[name], there.get(name))]
    changes = [*stale, *((name, files[name]) for name in sorted(names, key=lambda name: name.startswith("meta/")))]
    if not changes and _is_uploaded(files[INFO], there.get(INFO)):
        return []
    changes.append((INFO, files[INFO]))
    return [(INFO, None), *changes] if INFO in there and len(changes) > _FILES_A_COMMIT else changes


def _is_uploaded(content: Content, entry: Any) -> bool:
    """Whether a file on the Hub has this content. A large one is known by its SHA-256, others by Git's SHA-1."""
    size = len(content) if isinstance(content, bytes) else content.stat().st_size
    if entry is None or entry.size != size:
        return False
    digest = hashlib.sha256() if entry.lfs else hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return bool(digest.hexdigest() == (entry.lfs.sha256 if entry.lfs else entry.blob_id))


def _check_nothing_is_replaced(
    api: Any, repo: str, version: str, there: Mapping[str, Any], changes: list[Change]
) -> None:
    """Refuse a repository that holds other data than an interrupted upload of this dataset."""
    remedy = "pass --overwrite to replace it; its history is kept"
    tagged = any(tag.name == version for tag in api.list_repo_refs(repo, repo_type="dataset").tags)
    if tagged or (INFO in there and changes):
        raise DataError.at(repo, "already holds a dataset", remedy)
    if deleted := [name for name, content in changes if content is None and "/." not in name]:
        raise DataError.at(repo, f"already holds other data: {some(deleted, 3)}", remedy)


def _commit(api: Any, repo: str, changes: list[Change]) -> str:
    """Make the changes, and return the commit that has them all."""
    hub, head = client(), ""
    for start in range(0, len(changes), _FILES_A_COMMIT):
        batch = changes[start : start + _FILES_A_COMMIT]
        log.info(f"committing {count(len(batch), 'file')}, after {start:,} of {len(changes):,}")
        operations = [
            hub.CommitOperationDelete(name) if content is None else hub.CommitOperationAdd(name, content)
            for name, content in batch
        ]
        head = api.create_commit(repo, operations, commit_message="Upload with robodata", repo_type="dataset").oid
    return head or str(api.repo_info(repo, repo_type="dataset").sha)


def _move_tag(api: Any, repo: str, tag: str, commit: str) -> None:
    from huggingface_hub.errors import RevisionNotFoundError

    with contextlib.suppress(RevisionNotFoundError):
        api.delete_tag(repo, tag=tag, repo_type="dataset")
    api.create_tag(repo, tag=tag, revision=commit, repo_type="dataset")


def _card_is_ours(api: Any, repo: str) -> bool:
    """Whether the card on the Hub is one that we wrote and nobody has edited since."""
    return is_generated(Path(api.hf_hub_download(repo, _CARD, repo_type="dataset")).read_text("utf-8", "replace"))
