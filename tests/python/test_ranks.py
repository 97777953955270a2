"""What the other tests assume of a `Job`, though its ranks may be forked."""

import atexit
import ctypes
import os

import pytest
import torch


def setting_and_number(me):
    return os.environ["SYMM_TEST_SETTING"], torch.randint(1 << 62, ()).item()


def test_ranks_get_the_current_environment_and_numbers_of_their_own(new_job, monkeypatch):
    for size, value in ((1, "first"), (2, "second")):
        monkeypatch.setenv("SYMM_TEST_SETTING", value)
        settings, numbers = zip(*new_job(size).run(setting_and_number), strict=True)
        assert settings == (value,) * size
        assert len(set(numbers)) == size


def fail_at_exit(me):
    if me.rank == 0:
        atexit.register(os._exit, 3)
    else:
        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc._exit, ctypes.c_void_p(4), None)


def test_closing_sees_the_exit_handlers_of_python_and_of_c(new_job):
    job = new_job(2)
    job.run(fail_at_exit)
    with pytest.raises(AssertionError):
        job.close()
    assert [process.exitcode for process in job.processes] == [3, 4]
