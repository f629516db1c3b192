"""The Dask cluster that --scheduler or --gpus selects."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tiledist.runtime.devices import choose_backend, count_gpus
from tiledist.runtime.extras import import_extra

_CONNECT_TIMEOUT_SECONDS = 30


def select_gpus(text: str, gpu_count: int, visible_devices: str | None) -> list[str]:
    """Return each worker's CUDA_VISIBLE_DEVICES. `text` indexes the GPUs that are visible to this process.

    >>> select_gpus("all", 2, "4,6"), select_gpus("0,2", 4, None)
    (['4', '6'], ['0', '2'])
    """
    device_ids = (
        [device_id.strip() for device_id in visible_devices.split(",")]
        if visible_devices
        else list(map(str, range(gpu_count)))
    )
    indices = list(map(str, range(gpu_count))) if text == "all" else [index.strip() for index in text.split(",")]
    if not all(index.isdecimal() and int(index) < gpu_count for index in indices):
        raise ValueError(f"--gpus takes all, or comma-separated indices from 0 to {gpu_count - 1}; not {text!r}")
    return [device_ids[index] for index in dict.fromkeys(map(int, indices))]


def start_gpu_cluster(gpus: list[str]) -> Any:
    """Start one worker process per GPU, with only that GPU visible."""
    distributed = import_extra("distributed", "distributed", "--gpus")
    import_extra("cryptography", "distributed", "--gpus")
    # TLS, because other users of the node can connect to the loopback interface, and a scheduler runs arbitrary code.
    security = distributed.Security.temporary()
    common_options = {"host": "127.0.0.1", "protocol": "tls://", "security": security, "dashboard": False}
    common_options |= {"dashboard_address": "127.0.0.1:0"}
    worker_options = common_options | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.ERROR}
    return distributed.SpecCluster(
        scheduler={"cls": distributed.Scheduler, "options": common_options | {"port": 0}},
        workers={
            str(index): {"cls": distributed.Nanny, "options": worker_options | {"env": {"CUDA_VISIBLE_DEVICES": gpu}}}
            for index, gpu in enumerate(gpus)
        },
        security=security,
        silence_logs=logging.ERROR,
    )


@contextmanager
def connect_to_cluster(scheduler: str | None, gpus: str | None, device: str) -> Iterator[None]:
    """Connect to `scheduler`, or start a local cluster on `gpus`, and make that client the default one."""
    if scheduler and gpus:
        raise ValueError("--gpus starts local workers, so it cannot be combined with --scheduler")
    if gpus and device not in ("auto", "cuda"):
        raise ValueError(f"--gpus chooses the devices, so --device {device} does not apply")
    distributed = import_extra("distributed", "distributed", "--gpus" if gpus else "--scheduler")
    with ExitStack() as cleanup:
        if gpus:
            choose_backend("cuda")  # Raises an error that names what is missing.
            device_ids = select_gpus(gpus, count_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES"))
            client = cleanup.enter_context(distributed.Client(cleanup.enter_context(start_gpu_cluster(device_ids))))
            client.wait_for_workers(len(device_ids))
        else:
            try:
                cleanup.enter_context(distributed.Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS))
            except (OSError, ValueError) as error:
                raise RuntimeError(f"cannot connect to a Dask scheduler at {scheduler}: {error}") from error
        yield
