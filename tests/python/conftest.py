import os

import pytest
from ranks import Job, has_gpu, running_daemon


@pytest.fixture(scope="session", autouse=True)
def daemon():
    with running_daemon() as folder:
        os.environ.update(SYMM_RUNTIME_DIR=folder, SYMM_TIMEOUT="60s")
        yield folder


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not has_gpu():
        if os.environ.get("SYMM_TEST_REQUIRE_GPU") == "1":
            pytest.fail("there is no GPU")
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture(scope="session")
def shim():
    """Builds it here, so that no rank's deadline has to cover that."""
    import symm.torch  # noqa: F401


@pytest.fixture(scope="session")
def shared_job(daemon, shim, device):
    jobs = []
    yield jobs
    for job in jobs:
        job.close()


@pytest.fixture
def job(shared_job, device):
    """Three ranks with the process group "symm", which last from one test to the next."""
    if not shared_job or shared_job[0].broken:
        shared_job[:] = [Job(3, device)]
    return shared_job[0]


@pytest.fixture(scope="session")
def shared_wide_job(daemon, shim, device):
    jobs = []
    yield jobs
    for job in jobs:
        job.close()


@pytest.fixture
def wide_job(shared_wide_job, device, request):
    """Eight ranks on a GPU. On a CPU, the three of `job`."""
    if device == "cpu":
        return request.getfixturevalue("job")
    if not shared_wide_job or shared_wide_job[0].broken:
        shared_wide_job[:] = [Job(8, device)]
    return shared_wide_job[0]


@pytest.fixture
def new_job(daemon, shim, device):
    """For a test that kills ranks, or changes what cannot be changed back."""
    jobs = []

    def start(size, **options):
        jobs.append(Job(size, device, **options))
        return jobs[-1]

    yield start
    for job in jobs:
        job.close()
