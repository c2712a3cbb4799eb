"""The remedies that an error from a worker offers."""

import pytest
from support import rlds
from support.stamps import stamps

import robodata as api

CAMERA = "observation.images.wrist"
DESCRIBE = api.Describe(src_fps=10)
GOOD = rlds.episode(observation={"wrist": rlds.Stored(stamps(0, 3), "JPEG")})
JPEGS = rlds.lists(GOOD)["steps/observation/wrist"]
BAD = rlds.example({**rlds.lists(GOOD), "steps/observation/wrist": [*JPEGS[:2], JPEGS[2][:-40]]})


@pytest.mark.parametrize(("episodes", "skips"), [([BAD], False), ([BAD] * 3, False), ([BAD, BAD, GOOD], True)])
def test_only_remedies_that_leave_something_are_offered(episodes, skips):
    rlds.write("mine", episodes, like=GOOD)
    rename = f"{CAMERA}=observation.images.hand"
    with pytest.raises(api.DataError) as error:
        api.convert("mine", "out", describe=DESCRIBE, choose=api.Choose(rename=rename), run=api.Run(workers=1))
    said, problem = str(error.value), error.value.problems[0]
    assert (problem.feature, problem.part) == (CAMERA, "steps/observation/wrist")
    assert f"pass --drop {CAMERA}" in said and ("--on-error skip" in said) == skips and said.count("tfrecord") == 1
    if skips:
        choose = api.Choose(rename=rename, drop=CAMERA)
        assert api.convert("mine", "out", describe=DESCRIBE, choose=choose).episodes == 3
