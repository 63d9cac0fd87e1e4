"""Adopting an edited config."""

import pytest

from elver.trainer.controller import Blocked
from elver.trainer.worker import messages as msg
from support.desk import asked, done, edit_config, read_json, refused, step
from support.world import weights_bytes


def scorings(world):
    return sum(isinstance(job, msg.Score) for job in world.worker.jobs)


def test_a_live_controller_waits_for_reconfigure_and_goes_on_under_the_new_identity(make_world):
    world = make_world()
    (old,) = world.play(81)
    edit_config(world.root, fraction=0.2)
    assert isinstance(step(world), Blocked)
    assert "fraction: 0.15 -> 0.2" in done(world, "reconfigure")
    (new,) = world.play(82)
    assert (new.index, new.fraction, scorings(world)) == (1, 0.2, 0)
    assert [found["config_sha256"] for found in asked(world, "rounds")] == [
        old.config_sha256,
        new.config_sha256,
    ]
    for name in ("identity.json", "status.json"):
        assert read_json(world.root / name)["config_sha256"] == new.config_sha256 != old.config_sha256
    done(world, "verify")


@pytest.mark.parametrize("settings", [{}, {"dev": ["dev0.txt", "more.txt"]}, {"heldout": "more.txt"}])
def test_a_change_to_a_scored_set_needs_its_flag_and_scores_the_model_again(make_world, settings):
    world = make_world()
    (world.root / ("more.txt" if settings else "dev0.txt")).write_text("more")
    edit_config(world.root, **settings)
    pins = world.state.pins
    assert "--new-dev" in refused(world, "reconfigure", "--lower-floor")
    assert "hash" in done(world, "reconfigure", "--new-dev")
    assert world.state.pins != pins and scorings(world) == 1


def test_lowering_the_floor_needs_its_flag_and_raising_it_does_not(make_world):
    world = make_world(floor=70)
    edit_config(world.root, floor=75)
    done(world, "reconfigure")
    edit_config(world.root, floor=74)
    assert "--lower-floor" in refused(world, "reconfigure", "--new-dev")
    done(world, "reconfigure", "--lower-floor")
    assert (world.state.floor, scorings(world)) == (74, 1)


def test_a_risen_floor_survives_other_edits_and_fixing_it_lower_counts_as_lowering(make_world):
    world = make_world(floor_rises=True, plan="restart")
    world.play(90, 89.6)
    edit_config(world.root, cooldown_seconds=9)
    done(world, "reconfigure")
    assert world.state.floor == 89.5
    edit_config(world.root, floor_rises=False)
    assert "now 89.50" in refused(world, "reconfigure")


def test_r6_a_new_base_seed_may_not_reach_back_to_a_used_one(make_world):
    world = make_world()
    world.play(81, 82)
    edit_config(world.root, seed=100)
    done(world, "reconfigure")
    edit_config(world.root, seed=41)
    assert "at least 42" in refused(world, "reconfigure")
    edit_config(world.root, seed=50)
    done(world, "reconfigure")
    assert world.play(83)[0].seed == 52


def test_a_new_model_path_gets_the_installed_weights_unless_it_holds_others(make_world, tmp_path):
    world = make_world()
    world.play(81)
    old, new = world.model, tmp_path / "served/model.bin"
    (tmp_path / "taken").write_bytes(weights_bytes(1))
    edit_config(world.root, model=str(tmp_path / "taken"))
    assert "holds other weights" in refused(world, "reconfigure")
    edit_config(world.root, model=f"weights/{world.state.installed.sha256}.safetensors")
    assert "among the run's own files" in refused(world, "reconfigure")
    edit_config(world.root, model=str(new))
    done(world, "reconfigure")
    assert new.read_bytes() == old.read_bytes()
    world.play(82)
    assert new.read_bytes() != old.read_bytes()
    done(world, "verify")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fractoin": 0.2}, "did you mean 'fraction'"),
        ({"fraction": 2}, "elver.toml:"),
        ({"train": ["absent.txt"]}, "absent.txt: cannot be read"),
        ({"max_run_gb": 1e-9}, "raise the cap"),
    ],
)
def test_a_bad_edit_is_refused_and_the_identity_stays(make_world, settings, message):
    world = make_world()
    identity = read_json(world.root / "identity.json")
    edit_config(world.root, **settings)
    assert message in refused(world, "reconfigure")
    assert read_json(world.root / "identity.json") == identity
