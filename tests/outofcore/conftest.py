import numpy as np
import pytest


@pytest.fixture(scope="session")
def rows():
    """Return small integers, so that distances tie across partitions, with exact copies in different partitions."""
    values = np.random.default_rng(0).integers(0, 4, (330, 12)).astype(np.float32)
    values[[70, 200, 329]] = values[5]
    values.flags.writeable = False
    return values


@pytest.fixture(scope="session")
def queries():
    return np.random.default_rng(1).integers(0, 4, (150, 12)).astype(np.float32)


@pytest.fixture(scope="module")
def cluster():
    """Yield a local cluster of two worker processes."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=50,
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with cluster.get_client() as client:
        yield client
