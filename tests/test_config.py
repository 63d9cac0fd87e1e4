"""`elver.toml` reads back as it was written, and a mistake in it gets one message with its line."""

import re
import tomllib

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from elver.ledger.errors import Refusal
from elver.trainer.config import MAX_CONFIG_BYTES, check_settings, parse_assignment, read_config, render

LEAST = 'train = ["t"]\ndev = ["d"]\ndevice = "cpu"\n'
VALID = LEAST + "floor = 80\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "elver.toml"

    def read(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_config(path)

    return read


@given(
    name=st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1),
    floor=st.floats(allow_nan=False, allow_infinity=False),
)
@example(name="a\x1b\\e\x7f\"'\n", floor=1e-7)
def test_a_written_config_reads_back_with_the_same_identity(read, name, floor):
    config = check_settings(tomllib.loads(VALID) | {"train": [name], "model": name, "floor": floor})
    found = read(render(config))
    assert (found, found.sha256) == (config, config.sha256)


def test_the_commented_defaults_are_the_real_ones(read):
    config = read(VALID)
    uncommented = read(re.sub(r"^# (\w+ = )", r"\1", render(config), flags=re.MULTILINE))
    assert uncommented.policy == config.policy
    assert uncommented.settings["cooldown_seconds"] == 5


def test_r18_comments_order_line_ends_and_a_byte_order_mark_do_not_change_the_identity(read):
    retyped = "\ufeff# mine\r\n" + "  # why\r\n".join(reversed(VALID.replace('"', "'").splitlines()))
    assert read(retyped).sha256 == read(VALID).sha256 != read(VALID + "seed = 42").sha256


MISTAKES = {
    "wrong key": (VALID + "fracton = 0.1", ":5: there is no setting 'fracton'; did you mean 'fraction'?"),
    "misspelt floor": (LEAST + "flor = 80", ":4: there is no setting 'flor'; did you mean 'floor'?"),
    "section": (VALID + "[elver]\nseed = 1", ":5: there is no setting 'elver'"),
    "missing floor": (LEAST, ": the setting 'floor' is missing"),
    "nan floor": (LEAST + "floor = nan", ":4: floor = nan: it must be a finite number"),
    "huge floor": (LEAST + "floor = " + "9" * 400, ":4: floor = 999"),
    "too large": (VALID + "fraction = 0.3", ":5: fraction = 0.3: it must be less than or equal to 0.25"),
    "too small": (VALID + "cooldown_seconds = 1", ":5: cooldown_seconds = 1: it must be greater"),
    "quoted number": (VALID + 'seed = "7"', ":5: seed = '7': it must be a valid integer"),
    "date": (VALID + "seed = 2020-01-01", ":5: seed = "),
    "not a list": (VALID + 'hours = "22:00-07:00"', ":5: hours = '22:00-07:00': it must be a list"),
    "bad hours": (VALID + 'hours = ["10pm-7am"]', ":5: hours = '10pm-7am' is not allowed"),
    "index as device": (VALID.replace('"cpu"', "0"), ":3: device = 0"),
    "combination": (VALID + 'plan = "restart"\nslice_seconds = 5', ":6: slice_seconds must be from 10 to 20"),
    "long value": (VALID + f'plan = "{"x" * 5000}"', ":5: plan = 'xxx"),
    "bare word": (VALID + "plan = restart", "line 5"),
    "repeated key": (VALID + "floor = 70\n", "line 5"),
    "utf-16": (VALID.encode("utf-16"), "save the file as UTF-8"),
    "nested": (VALID + "seed = " + "[" * 5000, "nested too deeply"),
    "long number": (VALID + "seed = " + "9" * 5000, "too long"),
    "large file": (VALID + "#" * MAX_CONFIG_BYTES, "larger than the limit"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_gets_one_short_message_that_names_the_place(read, mistake):
    text, expected = MISTAKES[mistake]
    with pytest.raises(Refusal) as caught:
        read(text)
    _, found, message = str(caught.value).partition("elver.toml")
    assert found and expected in message and len(message) < 250


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("seed=7", ("seed", 7)),
        ("fraction = 0.1", ("fraction", 0.1)),
        ("plan=restart", ("plan", "restart")),
        ('plan="restart"', ("plan", "restart")),
        ("lease_dir=/a b/c=d", ("lease_dir", "/a b/c=d")),
        ("low_priority=false", ("low_priority", False)),
        ('hours=["22:00-07:00"]', ("hours", ["22:00-07:00"])),
    ],
)
def test_set_takes_toml_or_a_bare_word(assignment, expected):
    assert parse_assignment(assignment) == expected
