"""The devices that runs are spread over, and moving arrays to and from them."""

import functools
import os
from typing import Any

import jax
import platformdirs
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from acjax.errors import InputError
from acjax.fields import Rule, number
from acjax.runs import cluster
from acjax.speed.compilation import SMALL_LOOP_FLAG

CACHE_BYTES = 2**30
_CORES = Rule("from 1 to 1024", lambda x: 1 <= x <= 1024)


def setup(
    cores: int | None = None,
    *,
    coordinator: str | None = None,
    processes: int | None = None,
    rank: int | None = None,
    slurm: bool = False,
) -> None:
    """Give JAX a CPU device per core, for sweeps, and a compilation cache on disk.

    Call it before anything else uses JAX. `cores` defaults to all that the process may use. A
    cache folder or a device count that JAX was already given is kept. It also adds to `XLA_FLAGS`
    and, when it sets the count, sets `PJRT_NPROC` and `OPENBLAS_THREAD_TIMEOUT` if they are unset.

    To work with other processes, give the `coordinator` (rank 0's `host:port`), the number of
    `processes` and this one's `rank`, or set `slurm`.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("acjax"))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if cores is not None or jax.config.values["jax_num_cpu_devices"] <= 0:
        _use_cores(_usable_cores() if cores is None else number("cores", cores, int, _CORES))
    if "xla_backend_extra_options" not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} {SMALL_LOOP_FLAG}".strip()
    if slurm or (coordinator, processes, rank) != (None, None, None):
        cluster.join(coordinator, processes, rank, slurm)


def host_memory() -> int:
    return psutil.virtual_memory().total


def device_memory() -> int:
    """Bytes on one device. CPU devices all draw on the host's."""
    stats = jax.local_devices()[0].memory_stats()
    return stats["bytes_limit"] if stats else host_memory()


def put(tree: Any, sharding: NamedSharding) -> Any:
    """Host arrays, the same in every process, onto the devices."""
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), tree
    )


def get(tree: Any, mesh: Mesh) -> Any:
    """Device arrays, whole, as NumPy arrays in every process."""
    return jax.device_get(_replicator(mesh)(tree) if jax.process_count() > 1 else tree)


@functools.cache
def _replicator(mesh: Mesh) -> Any:
    return jax.jit(lambda tree: tree, out_shardings=NamedSharding(mesh, PartitionSpec()))


def _use_cores(cores: int) -> None:
    try:
        jax.config.update("jax_num_cpu_devices", cores)
    except RuntimeError:
        raise InputError(
            "call acjax.setup() before making an array or an agent, or importing gymnax"
        ) from None
    # XLA's own threads spin while they wait for work. With two cores, the devices need both.
    os.environ.setdefault("PJRT_NPROC", str(cores if cores > 2 else 1))
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # and so would LAPACK's, after a QR


def _usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
