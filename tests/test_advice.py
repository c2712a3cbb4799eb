"""The check that follows every suggestion can itself tell right advice from wrong."""

import pytest
from support import advice, h2r


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (
            "pass --drop top or --common-features, or pass --on-error skip to leave such episodes out",
            [("--drop", "top"), ("--common-features",), ("--on-error", "skip")],
        ),
        ("pass: --map 'state=a b' --map action=c", [("--map", "state=a b", "--map", "action=c")]),
        ("No task. Pass --task TEXT or --tasks FILE to label them", [("--task", "pick")]),
        ("pass --src-fps if yours differs; --color says otherwise", []),
        ("pass --rename KEY=action", []),
    ],
)
def test_suggestions_are_found_in_sentences(text, flags):
    assert [found for _, found in advice.suggestions(text)] == flags


@pytest.mark.parametrize(
    ("said", "why"),
    [
        ("pass --drop observation.qpos", None),
        ("pass --drop nothing", "unknown --drop key"),
        ("pass --min-frames 99", "no episode is left"),
    ],
)
def test_wrong_advice_is_caught(said, why):
    h2r.write_h2r("raw", [3])
    advice.follow(["convert", "raw", "--cameras", "none"], said)
    assert [why in failure for failure in advice.failures] == ([True] if why else [])
    advice.failures.clear()
