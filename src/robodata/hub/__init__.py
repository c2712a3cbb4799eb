"""The Hugging Face Hub, through its own client and cache. Nothing here imports that client until it is needed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from typing import Any

from robodata.errors import DataError, RobodataError, require


def client() -> Any:
    return require("huggingface_hub", "hub", "the Hugging Face Hub")


@contextmanager
def hub_errors(where: str) -> Iterator[None]:
    """Turns the client's errors, and those of its HTTP library, into ours."""
    client()
    from huggingface_hub import errors

    login = "if it is private or gated, log in with `hf auth login` or set HF_TOKEN"
    try:
        yield
    except RobodataError:
        raise
    except errors.RevisionNotFoundError:
        raise DataError.at(where, "the Hub has no such revision of this dataset") from None
    except errors.RepositoryNotFoundError:
        raise DataError.at(where, "the Hub has no such dataset, or will not show it to you", login) from None
    except errors.OfflineModeIsEnabled:
        cause = "offline mode is on, and the cache has no list of this revision's files to show that it is whole"
        raise DataError.at(where, cause, "run this once without HF_HUB_OFFLINE") from None
    except errors.LocalEntryNotFoundError as error:
        cause = "the Hub cannot be reached, and some of the files that are needed are not in the cache"
        raise DataError.at(where, cause, _remedy(error.__cause__)) from None
    except Exception as error:
        library = type(error).__module__.startswith(("huggingface_hub", "http", "requests", "urllib3"))
        if not (library or isinstance(error, (OSError, RuntimeError, JSONDecodeError))):
            raise
        raise DataError.at(where, " ".join(str(error).split()) or type(error).__name__, _remedy(error)) from None


def _remedy(error: BaseException | None) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403):
        return "log in with a token that allows this: `hf auth login`, or set HF_TOKEN"
    if status == 429:
        return "the Hub limits the rate of requests: wait, and run the same command again, which resumes"
    return ""
