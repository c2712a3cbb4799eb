"""Finds the commit that a revision means, and the full list of its files.

The client's cache holds whichever files were once downloaded, so it never says what a dataset consists of. Only a
complete listing does. A commit never changes, so its listing is kept beside the cached files for later runs.
"""

from __future__ import annotations

import contextlib
import json
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from robodata.errors import DataError, some
from robodata.hub import client, hub_errors

_COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class Listing:
    root: Path  # the commit's folder in the client's cache, which is named after it
    sizes: Mapping[str, int]  # of each file, by its name; 0 in a list that an older version kept
    from_cache: bool  # the Hub did not answer, so the revision may have moved on


def list_revision(address: str, repo: str, revision: str) -> Listing:
    """Return all files of a revision, or raise. Without an answer from the Hub, a listing kept earlier serves."""
    hub = client()
    from huggingface_hub import constants, errors

    cache = Path(constants.HF_HUB_CACHE).expanduser().absolute() / f"datasets--{repo.replace('/', '--')}"
    with hub_errors(address):
        try:
            info = hub.HfApi().repo_info(repo, repo_type="dataset", revision=revision)
        except errors.RevisionNotFoundError:
            raise
        except Exception:
            commit = _cached_commit(cache, revision)
            if commit and (sizes := _kept_sizes(cache, commit) or _sizes_kept_by_client(repo, commit)):
                return Listing(cache / "snapshots" / commit, sizes, from_cache=True)
            raise
        if not any((sizes := _kept_sizes(cache, info.sha)).values()):
            sizes = _ask_for_sizes(address, repo, info, cache)
    if revision != info.sha and _cached_commit(cache, revision) != info.sha:
        _keep(cache / "refs" / revision, info.sha)
    return Listing(cache / "snapshots" / info.sha, sizes, from_cache=False)


def _ask_for_sizes(address: str, repo: str, info: Any, cache: Path) -> dict[str, int]:
    """List a commit on the Hub, and check that the list has every file that the commit is known to have."""
    entries = client().list_repo_tree(repo, repo_type="dataset", revision=info.sha, recursive=True)
    sizes = {entry.path: entry.size for entry in entries if hasattr(entry, "size")}  # a folder has none
    known = {sibling.rfilename for sibling in info.siblings or ()}  # only some of them, in a large repository
    if missing := sorted(known.difference(sizes)):
        raise DataError.at(address, f"the Hub's list of files is cut off: it lacks {some(missing)}", "try again later")
    for name in sizes:
        if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
            raise DataError.at(address, f"the file {name!r} would lie outside the repository")
    _keep(_listing_file(cache, info.sha), json.dumps(sizes))
    return sizes


def _listing_file(cache: Path, commit: str) -> Path:
    return cache / "robodata" / f"{commit}.json"


def _cached_commit(cache: Path, revision: str) -> str | None:
    commit = revision
    if not _COMMIT.fullmatch(commit):
        with contextlib.suppress(OSError, ValueError):
            commit = (cache / "refs" / revision).read_text("ascii").strip()
    return commit if _COMMIT.fullmatch(commit) else None


def _kept_sizes(cache: Path, commit: str) -> dict[str, int]:
    try:
        kept = json.loads(_listing_file(cache, commit).read_bytes())
    except (OSError, ValueError):
        return {}
    return kept if isinstance(kept, dict) else dict.fromkeys(kept, 0)


def _sizes_kept_by_client(repo: str, commit: str) -> dict[str, int]:
    """Newer clients keep the listing of what `hf download` fetched."""
    if not hasattr(client(), "get_cached_repo_tree"):
        return {}
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        files = client().get_cached_repo_tree(repo, repo_type="dataset", revision=commit)
        return {file.path: file.size for file in files}
    except CachedRepoTreeNotFoundError:
        return {}


def _keep(path: Path, text: str) -> None:
    """Write a file whole, as shards share a cache. One that cannot be written is simply asked for again."""
    draft = path.with_name(f".{uuid.uuid4().hex}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, "ascii")
        draft.replace(path)
