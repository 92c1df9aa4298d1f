"""A run folder: its files, its lock and its format. docs/run-folders.md describes it."""

import contextlib
import importlib.metadata
import json
import os
import platform
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from acjax import envs
from acjax.errors import InputError
from acjax.runs import checkpoints, description
from acjax.runs.checkpoints import Checkpoints
from acjax.runs.record import Record

FORMAT = 1
CONTENTS = (
    *("settings.json", "summary.json", "metrics.csv", "evaluations.csv", "runs.csv"),
    *("curve.png", "checkpoints", "tensorboard"),
)
_ENTRIES = ("versions", "devices", "origin", "checkpoint_every", "tensorboard")
_LIBRARIES = ("acjax", "jax", "jaxlib", "flax", "optax", "gymnax", "numpy")


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    def check_unused(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, not a folder")
        if any((self.path / name).exists() for name in CONTENTS):
            raise InputError(
                f"{self.path} already holds results; resume it, or name another folder"
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system drops the lock when its process dies, however it dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = filelock.FileLock(self.path / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(f"another process is running in {self.path}") from None
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from None
        with held:
            yield

    def create(self, record: Record, options: Mapping[str, Any], origin: str) -> None:
        """`origin` says how to begin without a checkpoint: from `seeds`, `start`, or not at all."""
        self.check_unused()
        if record.start is not None:
            checkpoints.write(self.checkpoints.directory / "start", record.start)
        data = {"format": FORMAT, **_surroundings(), "origin": origin, **options}
        self.write_json("settings.json", data | description.describe(record.plan))

    def settings(self) -> dict[str, Any]:
        path = self.path / "settings.json"
        if not path.is_file():
            cause = "it has no settings.json" if self.path.exists() else "it does not exist"
            raise InputError(f"{self.path} is not a run folder: {cause}")
        try:
            data = json.loads(path.read_bytes())
            newer = data["format"] > FORMAT
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{path} is damaged: {error}") from None
        if newer:
            raise InputError(f"{path} has format {data['format']}; upgrade acjax to read it")
        if missing := {*_ENTRIES, *description.ENTRIES} - data.keys():
            raise InputError(f"{path} is damaged: it lacks {min(missing)}")
        return data

    def imported_envs(self) -> list[str]:
        """The `module:Name` environments, which the user must name again to open the folder."""
        data = self.settings()
        names = {str((data["settings"] | row).get("env")) for row in data["rows"]}
        return sorted(filter(envs.imports_code, names))

    def save(self, record: Record) -> None:
        self.checkpoints.save(record.arrays)

    def restore(self, parts: Mapping[str, Any]) -> Record:
        """The record as last saved; with no good checkpoint, as it was before training."""
        data = self.settings()
        try:
            record, origin = Record(description.rebuild(data, parts)), data["origin"]
        except KeyError as error:
            raise InputError(f"{self.path / 'settings.json'} lacks the entry {error}") from None
        arrays = self.checkpoints.restore(record.arrays)
        if arrays is not None:
            record.arrays = arrays
        elif origin == "state":
            raise InputError(f"{self.path} has no good checkpoint")
        elif (self.path / "summary.json").exists():
            raise InputError(
                f"{self.path} holds finished results but no good checkpoint; to train it again "
                "from the start, delete its summary.json and resume"
            )
        if origin == "start" and not record.finished.all():
            template = record.groups[0].template.learned
            record.start = checkpoints.read(self.checkpoints.directory / "start", template)
        return record

    def warn_of_changes(self) -> None:
        then, now = self.settings(), _surroundings()
        changes = [
            f"{name} was {then[kind].get(name)} and is now {value}"
            for kind, values in now.items()
            for name, value in values.items()
            if then[kind].get(name) != value
        ]
        if changes:
            warnings.warn(f"continuing, but not bit for bit: {'; '.join(changes)}", stacklevel=2)

    def write_json(self, name: str, data: Any) -> None:
        with self.replacing(name) as path:
            path.write_text(json.dumps(data, indent=1, allow_nan=False) + "\n", encoding="utf-8")

    @contextlib.contextmanager
    def replacing(self, name: str) -> Iterator[Path]:
        """A path to write, which then takes the place of `name` in one step."""
        partial = self.path / f".partial-{name}"
        try:
            yield partial
            partial.replace(self.path / name)
        finally:
            partial.unlink(missing_ok=True)


def _surroundings() -> dict[str, dict[str, Any]]:
    """What the last bits of a result depend on."""
    simd = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
    return {
        "versions": {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "devices": {
            "device": jax.devices()[0].device_kind,
            "devices": jax.device_count(),
            "processes": jax.process_count(),
            "cpu": " ".join([platform.machine(), *simd[-1:]]),
        },
    }
