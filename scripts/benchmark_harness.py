"""Timing libraries against each other, each in a process of its own. `benchmark.py` uses this."""

import contextlib
import importlib.metadata
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Job = dict[str, Any]

HERE = Path(__file__).resolve().parent
REJAX = HERE.parent / ".venv-rejax"


def command(job: Job) -> list[Any]:
    python = REJAX / "bin" / "python" if job["library"] == "rejax" else sys.executable
    return [job.get("python", python), HERE / "benchmark_worker.py", json.dumps(job)]


class Worker:
    """A process that keeps its compiled program between rounds, and sleeps while others run."""

    def __init__(self, job: Job) -> None:
        variables = {
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        self.answers: list[Job] = []
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            command(job),
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            text=True,
        )

    def run(self) -> None:
        assert self.process.stdin
        assert self.process.stdout
        print(file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            self.errors.seek(0)
            sys.exit(f"a worker failed:\n{self.errors.read()}")
        self.answers.append(json.loads(line))

    def close(self) -> None:
        self.process.communicate()
        self.errors.close()

    @property
    def rates(self) -> list[float]:
        """Steps per second in each round. The first compiles, and counts only if it is alone."""
        return [x["steps"] / x["seconds"] for x in self.answers[1:] or self.answers]

    @property
    def rate(self) -> str:
        return f"{statistics.median(self.rates):,.0f}"

    @property
    def compile(self) -> str:
        """How much longer the first round took: tracing and compiling."""
        first = self.answers[0]
        return f"{first['seconds'] - first['steps'] / statistics.median(self.rates):.1f}"

    @property
    def peak(self) -> float:
        return self.answers[-1]["peak"] / 1e6


@contextlib.contextmanager
def interleaved(jobs: list[Job], rounds: int) -> Iterator[list[Worker]]:
    """The jobs take turns, so that a change in the machine's speed falls on all alike."""
    with contextlib.ExitStack() as stack:
        workers = []
        for each in jobs:
            workers.append(stack.enter_context(contextlib.closing(Worker(each))))
            workers[-1].run()
        for _ in range(rounds):
            for worker in workers:
                worker.run()
        yield workers


def ratio(a: Worker, b: Worker) -> str:
    """The median over rounds, and the range."""
    ratios = [x / y for x, y in zip(a.rates, b.rates, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def line(*cells: object, heading: bool = False) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if heading:
        print("|---" + "|--:" * (len(cells) - 1) + "|")


def install_rejax() -> None:
    """It needs an old gymnax, so it gets an environment of its own, with the same JAX."""
    jax = "jax[cuda12]" if shutil.which("nvidia-smi") else "jax"
    pins = [f"{jax}=={importlib.metadata.version('jax')}", "rejax==0.1.3", "gymnax==0.0.9"]
    subprocess.run(
        ["uv", "venv", "-q", "--allow-existing", "-p", sys.executable, REJAX], check=True
    )
    subprocess.run(
        ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", REJAX, *pins], check=True
    )
