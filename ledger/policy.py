"""A run's settings. They are logged in full, so later defaults cannot change what a log means."""

from typing import Annotated, Any, Literal, Self, cast

from pydantic import ConfigDict, Field, JsonValue, StringConstraints, model_validator

from .names import CPU, DEFAULT_LEASE_DIR, DEVICE_PATTERN
from .values import Seed, Value

DEFAULT_MODEL = "model/model.safetensors"
YEAR_SECONDS = 365 * 86_400
ANY_GPU = "gpu"
"""The device of a run on Slurm, which chooses the GPU for each job."""
# With these a job could be lost, repeated or spread over nodes.
OWN_SBATCH_OPTIONS = frozenset(
    "array chdir clusters error job-name nodes output parsable quiet requeue test-only wait wrap".split()  # noqa: SIM905
)

PathText = Annotated[str, StringConstraints(min_length=1, pattern=r"^[^\x00]*$")]
Paths = Annotated[list[PathText], Field(min_length=1)]
Command = list[Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]]
Name = Annotated[str, StringConstraints(pattern=r"^[\w.-]*\w[\w.-]*$", max_length=100)]
Seconds = Annotated[float, Field(gt=0, le=YEAR_SECONDS)]
Device = Annotated[str, StringConstraints(pattern=DEVICE_PATTERN)]
OneDevice = Annotated[str, StringConstraints(pattern=f"{DEVICE_PATTERN}|^{ANY_GPU}$")]
Line = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]+$")]
# sbatch reads % and \ in a path as a pattern, and has its own rules for quotes.
SharedFolder = Annotated[str, StringConstraints(pattern=r"""^/[^\x00-\x1f%\\'"]*$""")]
SlurmName = Annotated[str, StringConstraints(pattern=r"^[\w.,:+@-]+$", max_length=200)]
SbatchOption = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z-]*$")]
Minutes = Annotated[int, Field(ge=1, le=YEAR_SECONDS // 60)]
Hours = Annotated[
    str, StringConstraints(pattern=r"^([01][0-9]|2[0-3]):[0-5][0-9]-(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$")
]


class Policy(Value):
    model_config = ConfigDict(strict=True)

    recipe: PathText = Field("parser", description="What is trained: a built-in recipe, or FILE.py:NAME.")
    options: dict[str, JsonValue] = Field({}, description="The recipe's own settings.")
    train: list[PathText] = Field([], description="Training files. Changes are picked up between rounds.")
    data: PathText | None = Field(
        None, description="A TrainingData of your own, as FILE.py:NAME, instead of the built-in store."
    )
    witnesses: list[Name] = Field(
        [], description="The independent parsers whose parses every silver tree needs."
    )
    min_new_examples: int = Field(
        0, ge=0, description="Train only once this many examples are new since the last install."
    )
    dev: Paths = Field(description="Dev sets, pinned by hash. The floor applies to the first.")
    heldout: PathText | None = Field(None, description="A set that is scored but that no decision reads.")
    model: PathText = Field(DEFAULT_MODEL, description="Where the installed weights live.")
    installer_lock: Name = Field(
        ".elver-model.lock", description="The lock beside the installed weights that every installer takes."
    )
    device: OneDevice | Annotated[list[Device], Field(min_length=1)] = Field(
        description='"cpu", a GPU\'s UUID, or a list of UUIDs. On Slurm, "cpu" or "gpu".'
    )

    floor: float = Field(description="Nothing that scores worse on the first dev set is installed.")
    floor_rises: bool = Field(
        False, description="Raise the floor to the best installed score less the tolerance."
    )
    approval: bool = Field(False, description="A candidate that passes the gates waits for `elver approve`.")
    on_install: Command = Field([], description="A command, as a list, to run when the live weights change.")
    on_pause: Command = Field([], description="A command, as a list, to run when the run pauses.")
    hook_seconds: Seconds = Field(60, description="Budget for on_install and on_pause.")

    plan: Literal["carry", "restart"] = Field(
        "carry", description='"carry" keeps training state between rounds; "restart" does not.'
    )
    seed: Seed = Field(42, description="Round i uses seed + i.")
    fraction: float = Field(0.15, ge=0.01, le=0.25, description="Share of the data in one sample.")
    slice_seconds: float = Field(
        20, ge=1, le=86_400, description='Longest training time in a round; 10 to 20 under "restart".'
    )
    load_seconds: Seconds = Field(120, description="Budget for loading data and weights.")
    step_seconds: Seconds = Field(30, description="Budget for one training step.")
    score_seconds: Seconds = Field(120, description="Budget for saving and scoring a candidate.")

    cooldown_seconds: float = Field(5, ge=2, le=YEAR_SECONDS, description="Rest after each round.")
    reject_cooldown_seconds: float = Field(
        30, ge=30, le=YEAR_SECONDS, description="Least rest once three rejections stand in a row."
    )
    patience: int = Field(6, ge=1, description='Rounds without progress before "carry" backs off.')
    backoff_seconds: Seconds = Field(60, description="First rest on a plateau; each further one doubles.")

    lease_dir: PathText = Field(DEFAULT_LEASE_DIR, description="Folder of the device leases, for all users.")
    max_utilization: float = Field(
        ge=0, le=100, description="Highest load, in percent, that counts as idle; 100 turns the check off."
    )
    idle_seconds: float = Field(ge=0, le=86_400, description="How long a device must be idle before a round.")
    unexplained_memory_mb: int = Field(
        256, ge=0, description="GPU memory that no visible process accounts for, above which a GPU is in use."
    )
    ignore_processes: list[str] = Field(
        [], description="Names of resident programs that do not count as use."
    )
    hours: list[Hours] = Field(
        [], description='Local times for rounds, as in ["22:00-07:00"]; empty means always.'
    )
    gpu_memory_gb: float | None = Field(
        None, gt=0, description="The most GPU memory that torch may take in a round."
    )
    low_priority: bool = Field(True, description="Give rounds a low CPU and I/O priority.")

    placement: Literal["local", "slurm"] = Field("local", description="Where rounds and fits run.")
    slurm_folder: SharedFolder | None = Field(
        None, description="A folder that the nodes see too: an absolute path without % or quotes."
    )
    slurm_partition: SlurmName | None = Field(None, description="The partition, or several with commas.")
    slurm_qos: SlurmName | None = Field(None, description="The jobs' quality of service.")
    slurm_account: SlurmName | None = Field(None, description="The account that jobs are charged to.")
    slurm_gpus: (
        Annotated[int, Field(ge=1)] | Annotated[str, StringConstraints(pattern=r"^[\w.-]+:[1-9]\d*$")]
    ) = Field(
        1, description='GPUs for a job where device is "gpu": a number, or with a type, as in "a100:1".'
    )
    slurm_cpus: int = Field(1, ge=1, description="CPUs for a job.")
    slurm_memory_gb: float | None = Field(
        None, ge=0.01, description="Memory for a job, if not the partition's default."
    )
    slurm_minutes: Minutes | None = Field(
        None, description="A round's time limit, if not the sum of its slice and its budgets."
    )
    slurm_fit_minutes: Minutes | None = Field(
        None, description="A fit's time limit, if not the partition's default."
    )
    slurm_options: dict[SbatchOption, Line | int | bool] = Field(
        {}, description='Further options of sbatch, as in { constraint = "ampere", nice = 100 }.'
    )
    slurm_setup: list[Line] = Field(
        [], description='Shell lines that a job runs first, as in ["module load cuda"].'
    )
    slurm_python: Line | None = Field(
        None, description="The shell command for Python on the nodes, if not the controller's own."
    )
    slurm_poll_seconds: float = Field(30, ge=1, le=600, description="Time between questions to Slurm.")
    slurm_file_seconds: Seconds = Field(90, description="How late the shared folder may show a file.")

    min_free_gb: float = Field(10, ge=0, description="No round starts with less free on any volume written.")
    max_run_gb: float = Field(50, gt=0, description="No round starts while the run folder is larger.")
    keep_rounds: int = Field(8, ge=1, description="Finished round folders to keep.")
    recovery: Literal["auto", "manual"] = Field(
        "auto", description='"manual" pauses on every round that a crash left open.'
    )

    @model_validator(mode="before")
    @classmethod
    def _fill_device_defaults(cls, settings: Any) -> Any:
        if not isinstance(settings, dict):
            return settings
        given = cast(dict[str, Any], settings)
        # A CPU is never as quiet as an unused GPU, and taking it for a moment breaks nobody's job.
        on_cpu = given.get("device") in (CPU, [CPU])
        return {"max_utilization": 30 if on_cpu else 5, "idle_seconds": 1 if on_cpu else 10} | given

    @property
    def devices(self) -> list[str]:
        return [self.device] if isinstance(self.device, str) else self.device

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.plan == "restart" and not 10 <= self.slice_seconds <= 20:
            raise ValueError('slice_seconds must be from 10 to 20 under plan "restart"')
        if len(self.witnesses) == 1 or len(set(self.witnesses)) < len(self.witnesses):
            raise ValueError("witnesses must name at least two parsers, each once")
        if len(set(self.devices)) < len(self.devices) or (CPU in self.devices and len(self.devices) > 1):
            raise ValueError("device must be the CPU alone, or GPUs that each stand once")
        return self

    @model_validator(mode="after")
    def _check_placement(self) -> Self:
        if self.placement == "local":
            if self.device == ANY_GPU:
                raise ValueError('device = "gpu" needs placement = "slurm"; name a local GPU by its UUID')
            return self
        if self.device not in (CPU, ANY_GPU):
            raise ValueError('device must be "cpu" or "gpu" under placement "slurm", which picks the GPU')
        if not self.slurm_folder:
            raise ValueError('placement "slurm" needs slurm_folder, a folder that the nodes see too')
        if self.slurm_minutes and self.slurm_minutes * 60 <= self.slice_seconds:
            raise ValueError("slurm_minutes must leave room for slice_seconds, and for loading and scoring")
        # sbatch takes the start of an option's name for the option, such as --cluster for --clusters.
        if taken := [
            key for key in self.slurm_options if any(own.startswith(key) for own in OWN_SBATCH_OPTIONS)
        ]:
            raise ValueError(f"slurm_options cannot set {min(taken)}, on which Elver depends")
        return self
