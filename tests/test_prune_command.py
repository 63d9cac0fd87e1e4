"""`prune --dry-run` foretells exactly what retention does."""

import pytest

from support.desk import asked, crash_in_round, done, edit_config, failure, round_folders


def files(world):
    stores = ("rounds", "weights", "snapshots")
    return {path: path.stat().st_size for store in stores for path in (world.root / store).rglob("*")}


def reasons(world):
    return {found["path"]: found["why"] for found in asked(world, "prune", "--dry-run") if not found["goes"]}


def test_the_dry_run_changes_nothing_and_names_what_then_goes(make_world):
    world = make_world()
    world.play(81, 82, 83, 84, 85, failure())
    edit_config(world.root, keep_rounds=1)
    done(world, "reconfigure")
    (world.root / "rounds/round-00000001/owner.json").write_text("{}")
    (world.root / "rounds/round-00000002/link").symlink_to(world.model)
    (world.root / "rounds/notes.txt").write_text("mine")
    before, seq = files(world), world.state.seq

    plan, why = asked(world, "prune", "--dry-run"), reasons(world)
    assert "would go" in done(world, "prune", "--dry-run") and (files(world), world.state.seq) == (
        before,
        seq,
    )
    assert [found["path"][-1] for found in plan if found["goes"]] == ["0", "3"]
    for index, words in {1: "owner mark", 2: "a link", 4: "working state", 5: "failure"}.items():
        assert words in why[f"rounds/round-{index:08}"]
    assert "never given" in why["rounds/notes.txt"]
    assert "previous" in why[f"weights/{world.state.previous_sha256}.safetensors"]

    assert asked(world, "prune") == plan and round_folders(world) == [1, 2, 4, 5]
    freed = sum(size for path, size in before.items() if path.suffix and not path.exists())
    assert freed == sum(found["bytes"] for found in plan if found["goes"]) > 0
    assert "0 bytes deleted" in done(world, "prune")


def test_an_open_round_and_an_unreadable_config_are_reasons_to_stay(make_world):
    world = make_world(plan="restart")
    world.play(81)
    crash_in_round(world)
    assert reasons(world)["rounds/round-00000001"] == "round 1 has not ended"
    world.run.config_path.write_text("train = [")
    assert "not valid TOML" in reasons(world)["rounds/round-00000000"]


@pytest.mark.parametrize(
    "settings",
    [
        {"options": {"teacher": {"files": ["rounds/round-00000000/candidate.safetensors"]}}},
        {"options": {"train": "python t.py --init=rounds/round-00000000/candidate.safetensors", "x": "\0"}},
        {"on_pause": ["sh", "-c", "cat 'rounds/round-00000000' >log"]},
    ],
)
def test_r19_a_path_deep_in_the_config_protects_its_folder(make_world, settings):
    world = make_world(keep_rounds=1, plan="restart", **settings)
    world.play(81, 82, 83)
    assert round_folders(world) == [0, 2] and "config names it" in reasons(world)["rounds/round-00000000"]
