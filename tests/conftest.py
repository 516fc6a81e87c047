import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    # The tests run in parallel processes, whose BLAS threads would fight over the cores.
    with threadpool_limits(1):
        yield
