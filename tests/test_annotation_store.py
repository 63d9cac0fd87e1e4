"""`elver data`: what is added, corrected and retracted, as the next round's worker finds it."""

import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elver.ledger.errors import Refusal
from elver.recipes.finding import find_reader
from elver.recipes.parser.reader import TreeReader
from elver.trainer.controller import Blocked
from elver.trainer.data import adding, custody, database, index, listing, retracting
from elver.trainer.data.store import AnnotationStore
from elver.trainer.run import Run
from elver.trainer.worker.examples import training_examples
from support.annotations import (
    DEV,
    TRAIN,
    TREE_RUN,
    add,
    asked,
    elver,
    labels,
    refused,
    trained_on,
    tree,
    write,
)
from support.desk import done, edit_config, step
from support.in_process import call
from support.oracle import generation_of
from support.templates import scratch_folder
from support.world import LINES, ScriptedClock, World, create_scripted_run, select

CAT, DOG = TRAIN
BASE = sorted([(CAT, "dep"), (DOG, "dep")])
FISH = "fish swim upstream in the cold river each spring"


@pytest.fixture
def world(make_world):
    return make_world(**TREE_RUN, witnesses=["a", "b"])


def with_base(*pairs):
    return sorted([*BASE, *pairs])


def generation(world):
    return AnnotationStore(world.root).status().generation


def silver(world, teacher, a=None, b=None):
    parses = {"a": a or teacher, "b": b or teacher}
    options = [
        f"--witness={name}={write(world, text, name=f'{name}.conllu')}" for name, text in parses.items()
    ]
    return add(world, teacher, options=["--silver", *options])


def test_an_add_counts_each_example_once(world):
    counts = add(world, tree(FISH), tree(CAT, "obj"), tree(DOG), tree(DEV.upper()), tree(" ".join("w" * 400)))
    assert counts == {"new": 1, "corrected": 1, "unchanged": 1, "left_out": 1, "too_long": 1}
    assert trained_on(world) == sorted([(FISH, "dep"), (CAT, "obj"), (DOG, "dep")])
    status, (started,) = asked(world, "data status"), world.events("worker_started")
    assert (status["left_out"], status["too_long"]) == (started.left_out, started.too_long) == (1, 1)
    assert [(file["kind"], file["replaced"]) for file in status["files"]] == [("train", 2), ("gold", 0)]


def test_a_file_whose_supervision_is_known_adds_nothing(world):
    add(world, tree(FISH))
    before = generation(world), list((world.root / "annotations").iterdir())
    known = write(world, tree(CAT, id="renamed"), tree(FISH, comment="checked twice"), tree(DEV))
    assert "Nothing was added" in elver(world, "data add", known)
    assert (generation(world), list((world.root / "annotations").iterdir())) == before


def test_a_label_can_be_corrected_and_corrected_back(world):
    for label in ("obj", "obl", "obj"):
        assert add(world, tree(CAT, label)) == {"corrected": 1}
        assert trained_on(world) == [(DOG, "dep"), (CAT, label)]
    assert len(list((world.root / "annotations").iterdir())) == 2


def test_among_examples_with_one_input_the_id_tells_a_correction(world):
    add(world, tree(FISH, "obj", id="x"), tree(FISH, "obl", id="y"))
    assert add(world, tree(FISH, "obj", id="x"), tree(FISH, "obj", id="y")) == {
        "corrected": 1,
        "unchanged": 1,
    }
    assert trained_on(world) == with_base((FISH, "obj"), (FISH, "obj"))


def test_the_right_one_of_two_labellings_replaces_the_wrong_one(world):
    add(world, tree(FISH, "obj"), tree(FISH, "obl"))
    assert add(world, tree(FISH, "obj")) == {"corrected": 1}
    assert trained_on(world) == with_base((FISH, "obj"))


def test_a_mended_text_replaces_the_example_with_its_id(world):
    mended = DOG.replace("morning", "mornings")
    assert add(world, tree(mended, id="dog")) == {"corrected": 1}
    assert trained_on(world) == [(mended, "dep"), (CAT, "dep")]
    elver(world, "data retract", "--file", "new.conllu")
    assert trained_on(world) == BASE


def test_ids_that_merely_collide_replace_nothing(world):
    first = [FISH, "snow fell all night", "nobody answered the door"]
    second = [FISH + "s", "the train was late", "we ordered more soup"]
    for texts in (first, second):
        assert add(world, *(tree(text, id=number) for number, text in enumerate(texts, 1))) == {"new": 3}
    assert len(trained_on(world)) == 8
    assert "2 different examples have the id '2'" in refused(world, "data retract", "2")
    elver(world, "data retract", asked(world, "data list", "--id", "2")[1]["key"])
    assert ("the train was late", "dep") not in (left := trained_on(world)) and len(left) == 7


def test_silver_is_corrected_by_its_witnesses_and_reported(world):
    lone = tree("no witness saw this", id="lone")
    agreed = tree("fish swim", "obj", id="fish")
    counts = silver(world, tree("fish swim", id="fish") + lone, agreed, agreed)
    assert (counts["new"], len(counts["edits"]), len(counts["refusals"])) == (1, 1, 1)
    assert trained_on(world) == with_base(("fish swim", "obj"))


def test_silver_never_overrides_gold(world):
    add(world, tree(FISH))
    assert silver(world, tree(CAT, "obj") + tree(FISH, "obj")) == {"kept_gold": 2}
    assert silver(world, tree(DOG + "s", id="dog") + tree(FISH, "obj")) == {"new": 1, "kept_gold": 1}
    assert trained_on(world) == with_base((FISH, "dep"), (DOG + "s", "dep"))


def test_later_silver_corrects_silver_until_gold_confirms_it(world):
    silver(world, tree(FISH))
    assert silver(world, tree(FISH, "obj")) == {"corrected": 1}
    assert trained_on(world) == with_base((FISH, "obj"))
    assert add(world, tree(FISH, "obj")) == {"confirmed": 1}
    assert silver(world, tree(FISH, "obl")) == {"kept_gold": 1}
    assert trained_on(world) == with_base((FISH, "obj"))


def test_silver_needs_exactly_the_configured_witnesses(world, make_world):
    file = write(world, tree(FISH))
    assert "add --witness b=FILE" in refused(world, "data add", file, "--silver", f"--witness=a={file}")
    assert "no witness 'c'" in refused(world, "data add", file, "--silver", f"--witness=c={file}")
    assert "needs witnesses" in refused(make_world(**TREE_RUN), "data add", file, "--silver")
    call("data", "add", world.root, file, f"--witness=a={file}", status=2)
    call("data", "add", world.root, file, "--silver", "--witness=a", status=2)


def test_a_like_sentence_that_is_also_number_one_replaces_nothing(world):
    first, second = (f"show me the cheapest flights from boston to {city}" for city in ("denver", "dallas"))
    add(world, tree(first, id="1"))
    assert add(world, tree(second, id="1")) == {"new": 1}
    assert trained_on(world) == with_base((first, "dep"), (second, "dep"))


def test_a_retracted_example_takes_its_older_versions_along_and_can_be_added_again(world):
    add(world, tree(CAT, "obj"))
    assert elver(world, "data retract", "cat").startswith("Retracted 1 example.\nNothing is erased")
    assert trained_on(world) == [(DOG, "dep")]
    assert [example["id"] for example in asked(world, "data list")] == ["dog"]
    assert [e["state"] for e in asked(world, "data list", "--all")] == ["retracted", "active", "retracted"]
    assert add(world, tree(CAT)) == {"new": 1}
    assert trained_on(world) == BASE


def test_examples_are_retracted_by_a_file_of_their_inputs(world):
    add(world, tree(FISH))
    elver(world, "data retract", "--examples", write(world, tree(FISH, "obj"), tree(CAT), tree("never seen")))
    assert trained_on(world) == [(DOG, "dep")]


def test_a_refused_retraction_retracts_nothing(world):
    assert "no example has the id or key 'cow'" in refused(world, "data retract", "cat", "cow")
    assert "nothing to train on" in refused(world, "data retract", "cat", "dog")
    assert "no example in" in refused(world, "data retract", "cat", "--examples", write(world, tree(FISH)))
    assert "none of the added files" in refused(world, "data retract", "--file", "1")
    call("data", "retract", world.root, status=2)
    assert trained_on(world) == BASE


@pytest.mark.parametrize(
    ("text", "problem"), [("1\tx\t_\n", "bad.conllu:1: expected 10 columns"), ("", "holds no examples")]
)
def test_one_bad_file_adds_none(world, text, problem):
    good, bad = write(world, tree(FISH)), write(world, text, name="bad.conllu")
    assert problem in refused(world, "data add", good, bad)
    assert "cannot be read" in refused(world, "data add", good, "missing.conllu")
    assert "not a regular file" in refused(world, "data add", good, good.parent)
    assert not list(world.root.glob("annotations*"))


def test_a_file_that_changes_while_it_is_added_is_refused(world, monkeypatch):
    first, second = write(world, tree(FISH), name="first.conllu"), write(world, tree("half written"))
    record = adding.record
    monkeypatch.setattr(adding, "record", lambda *a: second.write_text(tree("all written")) and record(*a))
    assert "changed while it was being added" in refused(world, "data add", first, second)
    assert trained_on(world) == BASE


def test_reading_polling_and_a_dry_run_create_nothing(world):
    assert add(world, tree(FISH), options=["--dry-run"]) == {"new": 1}
    assert trained_on(world) == BASE
    assert [example["text"] for example in asked(world, "data list")] == list(TRAIN)
    assert asked(world, "priority list") == []
    assert not list(world.root.glob("annotations*"))


def test_retracted_silver_stays_out_when_its_witnesses_come_back(world):
    silver(world, tree(FISH, id="fish"))
    elver(world, "data retract", "fish")
    edit_config(world.root, witnesses=["a", "b", "c"])
    done(world, "reconfigure")
    elver(world, "data status")
    edit_config(world.root, witnesses=["a", "b"])
    done(world, "reconfigure")
    world.play(81)
    assert len(select(world.worker.trainings[-1].dataset).examples) == len(BASE)


def test_the_store_keeps_its_own_copy(world):
    add(world, tree(FISH))
    write(world, tree("overwritten later"))
    assert trained_on(world) == with_base((FISH, "dep"))


def test_an_edited_training_file_is_indexed_again_and_an_unedited_one_is_not_read(world, monkeypatch):
    monkeypatch.setattr(index, "LARGE_TRAINING_BYTES", 0)
    index.index_large_training_files(world.run)
    assert generation(world) == ""
    read, names = TreeReader.read, []
    monkeypatch.setattr(TreeReader, "read", lambda self, path: names.append(path.name) or read(self, path))
    add(world, tree("one more"))
    assert "train.conllu" not in names
    (world.root / "train.conllu").write_text(tree(FISH))
    assert add(world, tree(FISH), tree(CAT)) == {"new": 1, "unchanged": 1}


@pytest.mark.parametrize("last", [DOG + "s", DOG + "s!"])
def test_a_mended_text_stays_replaced_while_a_later_version_stands(world, last):
    add(world, tree(DOG + "s", id="dog"))
    add(world, tree(last, "obj", id="dog"))
    elver(world, "data retract", "--file", "1")
    assert trained_on(world) == [(last, "obj"), (CAT, "dep")]
    elver(world, "data retract", "--file", "2")
    assert trained_on(world) == BASE


def test_a_new_dev_set_changes_what_is_a_leak(world):
    add(world, tree(FISH))
    (world.root / "dev.conllu").write_text(tree(FISH))
    done(world, "reconfigure", "--new-dev")
    assert [example["state"] for example in asked(world, "data list", "--file", "1")] == ["leak"]
    assert trained_on(world) == BASE


def test_retractions_follow_a_recipe_whose_input_keys_change(make_world, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")
    recipe = tmp_path / "recipe.py"
    source = "from support.world import Lines\nclass Mine(Lines):\n def input_key(self, e): return e[0] * {}"
    recipe.write_text(source.format(1) + "\nclass Other(Mine):\n def input_key(self, e): return e[0] * 2")
    world = make_world(recipe=f"{recipe}:Mine")
    elver(world, "data add", write(world, "a=1\nb=1", name="new.txt"))
    elver(world, "data retract", "--examples", write(world, "a", name="gone.txt"))
    before = generation(world)
    edit_config(world.root, recipe=f"{recipe}:Other")
    done(world, "reconfigure")
    assert generation(world) == before
    world.play(81)
    assert generation(world) != before
    trained = training_examples(find_reader(f"{recipe}:Other"), world.worker.trainings[-1].dataset).examples
    assert "b=1" in trained and "a=1" not in trained
    assert [example["text"] for example in asked(world, "data list", "--file", "1")] == ["bb"]


def test_adds_beside_each_other_and_beside_the_controller_all_count(world):
    files = [write(world, tree(f"sentence number {n}"), name=f"{n}.conllu") for n in range(6)]

    def add_one(file):
        with Run(world.root) as run:
            return adding.add(run, [file])[0].number

    with ThreadPoolExecutor(6) as pool:
        numbers = pool.map(add_one, files)
        world.play(81, 82)
    assert sorted(numbers) == [1, 2, 3, 4, 5, 6] and len(trained_on(world)) == 8


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "is missing, although annotations were added"),
        (lambda path: path.write_bytes(b""), "holds no annotation store"),
        (lambda path: path.write_bytes(b"no database" * 99), "restore it from a backup"),
        (lambda path: sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close(), "newer"),
    ],
)
def test_a_lost_or_unusable_database_does_not_pass_for_no_data(world, damage, message):
    add(world, tree(FISH))
    damage(world.root / "annotations.db")
    assert isinstance(result := step(world), Blocked) and message in result.detail
    assert message in refused(world, "data add", write(world, tree("one more")))
    assert message in refused(world, "data list") and message in refused(world, "priority list")
    assert message in custody.problems(world.root)[0]


def test_a_damaged_file_is_never_trained_on_and_can_be_retracted(world):
    add(world, tree(FISH))
    (stored,) = (world.root / "annotations").iterdir()
    stored.chmod(0o644)
    stored.write_text(tree(FISH, "obj"))
    assert "retract RUN --file 1" in step(world).detail and len(custody.problems(world.root)) == 1
    elver(world, "data retract", "--file", "1")
    assert trained_on(world) == BASE and custody.problems(world.root) == []


@pytest.mark.parametrize("how", [("fish",), ("--file", "1")])
def test_a_case_whose_annotation_is_retracted_in_its_round_awaits_review(world, how):
    elver(world, "priority add", "wrong", "--id", "T")
    elver(world, "priority attach", "T", write(world, tree(FISH, id="fish")))
    world.play(lambda job: elver(world, "data retract", *how) and 81)
    assert [case["state"] for case in asked(world, "priority list", "--all")] == ["awaiting_review"]


def test_a_backup_holds_the_store(world, tmp_path):
    add(world, tree(FISH))
    elver(world, "data retract", "cat")
    done(world, "backup", tmp_path / "copy")
    shutil.rmtree(world.root)
    with closing(World(tmp_path / "copy", world.clock).start()) as copy:
        assert trained_on(copy) == [(DOG, "dep"), (FISH, "dep")]


def test_an_add_to_a_parsers_store_loads_neither_torch_nor_sqlite_utils(world):
    add(world, tree("one more"))
    command = ["-m", "elver.cli.main", "data", "add", world.root, write(world, tree(FISH))]
    result = subprocess.run(
        [sys.executable, "-P", "-X", "importtime", *command], capture_output=True, text=True
    )
    assert "1 new" in result.stdout
    assert not {"torch", "sqlite_utils"} & set(result.stderr.split())


@pytest.mark.parametrize("later", [(FISH, "dep"), (FISH, "obj"), (FISH + "s", "obj")])
def test_a_cases_example_stays_urgent_when_a_later_file_repeats_relabels_or_mends_it(world, later):
    elver(world, "priority add", "wrong", "--id", "T")
    elver(world, "priority attach", "T", write(world, tree(FISH, id="fish"), tree("ants march")))
    add(world, tree(*later, id="fish"), tree("cows eat grass"), tree(DEV))
    assert trained_on(world) == with_base(later, ("ants march", "dep"), ("cows eat grass", "dep"))
    chosen = select(world.worker.trainings[-1].dataset)
    assert labels(chosen.examples[at] for at in chosen.urgent) == [("ants march", "dep"), later]
    assert chosen.left_out == 1


def test_a_case_awaits_review_once_its_mended_example_is_retracted(world):
    elver(world, "priority add", "wrong", "--id", "T")
    elver(world, "priority attach", "T", write(world, tree(FISH, id="fish")))
    add(world, tree(FISH + "s", id="fish"))
    elver(world, "data retract", "fish")
    assert [case["state"] for case in asked(world, "priority list")] == ["awaiting_review"]


def test_a_half_read_listing_holds_no_add_up(world, monkeypatch):
    monkeypatch.setattr(database, "BUSY_SECONDS", 0)
    add(world, tree(FISH))
    listed = listing.examples(world.run)
    assert next(listed).text == CAT
    assert add(world, tree("one more")) == {"new": 1}
    assert [example.text for example in listed] == [DOG, FISH]


@pytest.mark.parametrize("private", ["new.conllu", "train.conllu"])
def test_the_store_is_closed_once_it_holds_a_private_files_text(world, private):
    world.root.chmod(0o755)
    file, store = write(world, tree(FISH)), world.root / "annotations.db"
    elver(world, "data add", file)
    assert store.stat().st_mode & 0o004
    write(world, tree("a secret"))
    (file if private == file.name else world.root / private).chmod(0o600)
    elver(world, "data add", file)
    assert store.stat().st_mode & 0o077 == 0
    assert ((world.root / "annotations").stat().st_mode & 0o077 == 0) == (private == file.name)


def test_users_text_is_shown_and_not_obeyed(world):
    add(world, tree("\x1b[2Jfish swim", id="'; DROP TABLE examples; --"))
    assert "\\x1b[2Jfish swim" in elver(world, "data list")
    elver(world, "data retract", "'; DROP TABLE examples; --")
    assert trained_on(world) == BASE


INPUTS = st.sampled_from("abcd")
CHANGES = st.one_of(st.dictionaries(INPUTS, st.integers(0, 2), min_size=1), INPUTS, st.integers(1, 4))


@settings(max_examples=20)
@given(st.lists(CHANGES, min_size=3, max_size=10))
def test_any_history_of_adds_and_retractions_matches_a_simple_model(changes):
    """A dict is an add, a letter retracts an input, and a number retracts an added file."""
    with scratch_folder() as folder, closing(World(folder / "run", ScriptedClock())) as world:
        files = {"train.txt": "z\na=0", "dev0.txt": "dev"}
        create_scripted_run(world.root, world.clock, files=files, recipe=LINES)
        run, file, layers = world.start().run, folder / "new.txt", [{"a": 0}]

        def model():
            return {name: label for layer in layers if layer for name, label in layer.items()}

        for change in changes:
            if isinstance(change, dict):
                file.write_text("\n".join(f"{name}={label}" for name, label in change.items()))
                adding.add(run, [file])
                layers += [] if change.items() <= model().items() else [dict(change)]
            elif isinstance(change, str) and change in model():
                file.write_text(change)
                retracting.retract(run, like=[file])
                for layer in filter(None, layers):
                    layer.pop(change, None)
            elif isinstance(change, int) and change < len(layers) and layers[change] is not None:
                retracting.retract_files(run, [str(change)])
                layers[change] = None
            elif isinstance(change, int):
                with pytest.raises(Refusal):
                    retracting.retract_files(run, [str(change)])
        expected = generation_of(["z", *(f"{name}={label}" for name, label in model().items())])
        assert world.play(81)[0].generation_sha256 == listing.overview(run).generation_sha256 == expected
