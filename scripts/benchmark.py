"""Speed, compile time and peak memory. docs/performance.md has the method and the figures.

peers    acjax beside rejax on four workloads, and alone on a CNN and a GRU (the default)
presets  every preset with its default settings, against a2c
memory   peak memory at ten times the steps
logging  what progress, logs, checkpoints and the plot cost a sweep
large    4,096 runs, against the 32 of the sweep workload
"""

import argparse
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


def job(algorithm: str, env: str, steps: int, runs: int = 1, **settings: Any) -> Job:
    found = {"algorithm": algorithm, "env": env, "steps": steps, "runs": runs}
    return {"library": "acjax", "settings": settings, **found}


SINGLE = {"num_envs": 4, "num_steps": 128, "epochs": 4, "minibatches": 4}
MINATAR = {"num_envs": 64, "num_steps": 128, "epochs": 4, "minibatches": 8}
WORKLOADS = {
    "single": job("ppo", "CartPole-v1", 2**18, **SINGLE),
    "a2c": job("a2c", "CartPole-v1", 2**19, num_envs=16, num_steps=8),
    "sweep": job("ppo", "CartPole-v1", 2**16, 32, **SINGLE),
    "minatar": job("ppo", "Breakout-MinAtar", 2**17, network="mlp", **MINATAR),
    # rejax has neither of these networks.
    "cnn": job("ppo", "Breakout-MinAtar", 2**15, network="cnn", **MINATAR) | {"alone": True},
    "gru": job("ppo", "CartPole-v1", 2**16, memory="gru") | {"alone": True},
}


class Worker:
    """A process that keeps its compiled program between rounds, and sleeps while others run."""

    def __init__(self, job: Job) -> None:
        python = REJAX / "bin" / "python" if job["library"] == "rejax" else sys.executable
        variables = {
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        self.answers: list[Job] = []
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [python, HERE / "benchmark_worker.py", json.dumps(job)],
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
    subprocess.run(["uv", "pip", "install", "-q", "-p", REJAX, *pins], check=True)


def peers(rounds: int, only: list[str]) -> None:
    install_rejax()
    headings = "acjax, steps/s", "rejax, steps/s", "ratio", "compile, s", "peak, MB"
    line("workload", *headings, heading=True)
    places = {}
    for name in only or WORKLOADS:
        libraries = ("acjax",) if WORKLOADS[name].get("alone") else ("acjax", "rejax")
        with interleaved([WORKLOADS[name] | {"library": x} for x in libraries], rounds) as workers:
            a, *peer = workers
            against = (peer[0].rate, ratio(a, peer[0])) if peer else ("", "")
            compiles = " / ".join(x.compile for x in workers)
            line(name, a.rate, *against, compiles, " / ".join(f"{x.peak:.0f}" for x in workers))
            places |= {k: x.answers[0]["where"] for k, x in zip(libraries, workers, strict=True)}
    print("\n" + "; ".join(f"{library}: {where}" for library, where in places.items()))


def presets(rounds: int, only: list[str]) -> None:
    from acjax.presets import PRESETS

    names = list(dict.fromkeys(["a2c", *(only or PRESETS)]))
    jobs = [job(name, "CartPole-v1", 2**16 if name == "ac_lambda" else 2**18) for name in names]
    with interleaved(jobs, rounds) as workers:
        line("preset", "steps/s", "ratio to a2c", "compile, s", heading=True)
        for name, worker in zip(names, workers, strict=True):
            line(name, worker.rate, ratio(worker, workers[0]), worker.compile)


def memory(rounds: int, only: list[str]) -> None:
    line("workload", "peak, MB", "at ten times the steps", heading=True)
    for name in only or ("single", "sweep"):
        usual = WORKLOADS[name]
        with interleaved([usual, usual | {"steps": 10 * usual["steps"]}], 0) as (a, b):
            line(name, f"{a.peak:.0f}", f"{b.peak:.0f}")


def logging(rounds: int, only: list[str]) -> None:
    """Timed within one run, since the machine's speed drifts by more than the effect."""
    logged = WORKLOADS["sweep"] | {"steps": 500_000, "logged": True}  # the command line's budget
    with interleaved([logged], 0) as (worker,):
        answer = worker.answers[0]
    line("training, s", "logs, progress, checkpoint, tables and plot, s", "share", heading=True)
    training, logs = answer["training"], answer["logging"]
    line(f"{training:.1f}", f"{logs:.1f}", f"{logs / (training + logs):.1%}")


def large(rounds: int, only: list[str]) -> None:
    usual = WORKLOADS["sweep"]
    with interleaved([usual], rounds) as (small,):
        with interleaved([usual | {"runs": 4096, "steps": 2**14}], 0) as (big,):
            answer = big.answers[0]
        for _ in range(rounds):
            small.run()
    rate = answer["steps"] / (answer["seconds"] - answer["compile"])
    line("4,096 runs, steps/s", "32 runs", "ratio", "peak, MB", heading=True)
    line(
        f"{rate:,.0f}",
        small.rate,
        f"{rate / statistics.median(small.rates):.2f}",
        f"{big.peak:.0f}",
    )


def main() -> None:
    parts = {part.__name__: part for part in (peers, presets, memory, logging, large)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=parts, default="peers")
    parser.add_argument("--rounds", type=int, default=5, help="timed rounds, after the first")
    parser.add_argument("--only", nargs="+", default=[], help="these workloads or presets")
    arguments = parser.parse_args()
    parts[arguments.part](arguments.rounds, arguments.only)


if __name__ == "__main__":
    main()
