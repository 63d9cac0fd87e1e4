"""The rows of `speed.py`, in the order in which they run. Later ones change what earlier ones read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from speed_inputs import Input, Inputs, Log, Text, Treebank

# For rows whose figures are compared within a few percent.
MANY = 9

SKIPPED = {
    **dict.fromkeys(("Recipe", "TrainingData"), "an interface for users to implement"),
    **dict.fromkeys(("BadData", "Refusal"), "an exception"),
    "TrainingDataContract": "a test suite for users' own data sources",
}


@dataclass(frozen=True)
class Row:
    text: str
    """The arguments of `elver`, or with `setup` a Python statement."""
    inputs: Sequence[Input]
    setup: str | None = None
    remark: str = ""
    before: Callable[[Any], None] = lambda given: None
    note: Callable[[Any, float], str] = lambda given, seconds: ""
    repeats: int = 3
    verdicts: Sequence[int] = ()
    endless: bool = False

    @property
    def title(self) -> str:
        return f"`{'elver ' * (self.setup is None)}{self.text}`" + f", {self.remark}" * bool(self.remark)


def _page_size(log: Log, seconds: float) -> str:
    listed = "the newest" if b"fit in this page" in log.page.read_bytes() else "all"
    return f"{log.page.stat().st_size / 1e6:.2f} MB, {listed} rounds listed"


def _word_rate(text: Text, seconds: float) -> str:
    return f"{text.words / seconds:,.0f} words/s"


def _starting(inputs: Inputs) -> list[Row]:
    nothing = [inputs.nothing]
    return [
        Row("--help", nothing, repeats=MANY),
        Row("init --help", nothing),
        Row("demo TARGET", nothing),
        Row("exec --lease-dir LEASES -- true", nothing),
        Row("with claim(lease_dir=LEASES): pass", nothing, "from elver.trainer.foreground import claim"),
    ]


def _reading_the_log(inputs: Inputs) -> list[Row]:
    logs = inputs.logs
    return [
        Row("status RUN", logs, repeats=MANY),
        Row("status RUN --json", logs),
        Row("status RUN --prometheus", logs),
        Row("status RUN --watch", logs, remark="first line", endless=True),
        Row("health RUN", logs, verdicts=[3]),
        Row("show RUN INDEX", logs, repeats=5),
        Row("rounds RUN --outcome rejected --last 20", logs, repeats=5),
        Row("rounds RUN --since LAST_HOUR", logs),
        Row("rounds RUN --outcome failed", logs),
        Row("rounds RUN", logs),
        Row("rounds RUN --json", logs),
        Row("rounds RUN --csv", logs),
        Row("lineage RUN --last 20", logs),
        Row("lineage RUN", logs),
        Row("events RUN --round INDEX", logs),
        Row("events RUN --kind data_changed", logs),
        Row("events RUN --last 1 --follow", logs, remark="first line", endless=True),
        Row("events RUN --last 100000 --json", logs),
        Row("sql RUN 'select outcome, count(*) from summaries group by 1'", logs),
        Row("sql RUN 'select cause, sum(seconds) from waits group by 1'", logs),
        Row("weights RUN", logs),
        Row("service RUN", logs),
        Row("doctor RUN", logs, verdicts=[1]),
        Row("replay RUN", logs),
        Row("verify RUN", logs),
        Row("report RUN -o PAGE", logs, note=_page_size),
        Row("backup RUN TARGET", logs),
    ]


def _auditing_from_python(inputs: Inputs) -> list[Row]:
    logs = inputs.logs
    audit = "from elver.trainer.audit import Audit, EventFilter, RoundFilter; audit = Audit(RUN)"
    return [
        Row("Audit(RUN).close()", logs, audit),
        Row("audit.rounds(RoundFilter(outcomes=['rejected'], last=20))", logs, audit),
        Row("audit.rounds()", logs, audit),
        Row("with audit.round_table() as table: deque(table.rows, 0)", logs, audit),
        Row("audit.story(INDEX)", logs, audit),
        Row("audit.lineage()", logs, audit),
        Row("list(audit.events(EventFilter(last=1000)))", logs, audit),
        Row("audit.seq_at(UNIX)", logs, audit),
        Row("audit.replay()", logs, audit),
        Row("audit.sql('select * from generations')", logs, audit),
        Row("with audit.sql_table('select * from installs') as table: deque(table.rows, 0)", logs, audit),
        Row("audit.views()", logs, audit),
        Row("with Run(Path(RUN)) as run: run.state()", logs, "from elver.trainer.run import Run"),
    ]


def _writing_the_log(inputs: Inputs) -> list[Row]:
    logs, commands = inputs.logs, "from elver.trainer.commands"
    importing = f"{commands}.importing import import_run; from elver.trainer.run import Run"
    return [
        Row("stop RUN", logs),
        # With a STOP file a controller verifies the log, logs its start, takes one step and logs its stop.
        Row("run RUN", logs, remark="until it sees STOP", before=Log.mark_stop, repeats=5),
        Row("pause RUN", logs),
        Row("resume RUN", logs, before=Log.mark_stop),
        Row("pin RUN", logs),
        Row("unpin RUN", logs, before=Log.pin),
        Row("prune RUN", logs),
        Row("reconfigure RUN", logs, before=Log.edit_config),
        Row("resolve RUN --as abandon", logs, before=Log.leave_a_round_uncertain, repeats=1),
        Row("replay RUN --rebuild", logs),
        Row("inspect FILE", inputs.receipts),
        Row("inspect(Path(FILE))", inputs.receipts, f"{commands}.receipts import inspect"),
        Row("import OLD_RUN RUN", inputs.old_runs, repeats=1),
        Row(
            "import_run(Path(OLD_RUN), run)",
            (inputs.old_runs[0], inputs.longest_old_run),
            f"{importing}; run = Run(Path(RUN))",
            repeats=1,
        ),
    ]


def _training(inputs: Inputs) -> list[Row]:
    runs, others = (inputs.vtb, inputs.large), (inputs.ewt, inputs.long)
    init = "init FOLDER --train TRAIN --dev DEV SETTINGS"
    return [
        Row(init, runs, repeats=1),
        Row(init, others, repeats=1),
        Row("check --recipe parser --train TRAIN --dev DEV", runs),
        Row("run RUN --rounds 1", runs, remark="with 2 s of training", repeats=1),
        Row("approve RUN", runs, before=Treebank.train_a_candidate, repeats=1),
        Row("rollback RUN", runs, before=Treebank.install_a_candidate, repeats=1),
        Row("fit RUN --epochs 1", runs, repeats=1),
        Row("fit RUN --epochs 1", others, repeats=1),
        Row("export RUN TARGET", runs),
        Row("data status RUN", runs),
        Row("data list RUN", runs),
        Row("data add RUN TEN_NEW", runs),
        Row("data retract RUN --examples TEN_KNOWN", runs),
        Row("priority add RUN generated", runs),
        Row("priority list RUN", runs),
        Row("priority attach RUN CASE TEN_NEW", runs, repeats=1),
        Row("priority cancel RUN CASE", runs, repeats=1),
    ]


def _using_the_model(inputs: Inputs) -> list[Row]:
    tests, trains = (inputs.vtb_test, inputs.ewt_test), (inputs.ewt_train, inputs.multiplied)
    usual, one = (inputs.ewt_test, inputs.ewt_train), [inputs.ewt_test]
    installed = "from elver.trainer.installed import LiveModel, load_installed"
    reader = "from elver.recipes.parser.reader import TreeReader"
    trees = f"{installed}; {reader}; model = load_installed(RUN); trees = list(TreeReader().read(Path(FILE)))"
    return [
        Row("parse RUN FILE", tests, note=_word_rate),
        Row("parse RUN FILE", trains, remark="as the file grows", note=_word_rate),
        Row("parse RUN FILE", (inputs.long_sentences, inputs.longest_sentences), note=_word_rate),
        Row("eval RUN FILE", (inputs.ewt_test, inputs.multiplied), note=_word_rate),
        Row("load_installed(RUN)", one, installed),
        Row("next(LiveModel(RUN).follow())", one, installed),
        Row("live.latest()", one, f"{installed}; live = LiveModel(RUN)"),
        Row("model.batch(trees)", one, trees),
        Row("model.predict([tree.forms for tree in trees])", usual, trees, note=_word_rate, repeats=1),
        Row("list(TreeReader().read(Path(FILE)))", usual, reader, note=_word_rate),
        Row(
            "normalised(text)",
            usual,
            "from elver.recipes import normalised; text = Path(FILE).read_text(encoding='utf-8')",
        ),
        Row("load_parser(EXPORTED)", [inputs.export], "from elver.recipes.hf.parser import load_parser"),
        Row("data add RUN FILE --dry-run", trains),
    ]


def all_rows(inputs: Inputs) -> list[Row]:
    parts = (
        _starting,
        _reading_the_log,
        _auditing_from_python,
        _writing_the_log,
        _training,
        _using_the_model,
    )
    return [row for part in parts for row in part(inputs)]
