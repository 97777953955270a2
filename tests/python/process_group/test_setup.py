"""Building the shim, selecting symm from outside, and ending a process."""

import shutil
import sys
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from ranks import finish, start_python


def fake_compiler(tmp_path, script):
    program = tmp_path / "c++"
    program.write_text(f"#!/bin/bash\n{script}\n")
    program.chmod(0o755)
    return str(program)


def test_ranks_that_race_build_the_shim_once(shim, tmp_path):
    from symm.torch._native import shim as built

    shutil.copy(built.__file__, tmp_path / "built")
    compiler = fake_compiler(
        tmp_path,
        f'cd "{tmp_path}"; echo >>builds; until [ -e waiting ]; do sleep 0.1; done\n'
        'while [ "$1" != -o ]; do shift; done; cp built "$2"',
    )
    settings = {"CXX": compiler, "SYMM_CACHE_DIR": str(tmp_path / "a cache")}
    ranks = [start_python("import symm.torch", **settings) for _ in range(2)]
    said = sorted(rank.stderr.readline() for rank in ranks)
    (tmp_path / "waiting").touch()
    for rank in ranks:
        finish(rank)
    assert said[0].startswith("symm: building the shim for torch")
    assert said[1].startswith("symm: waiting for another process")
    assert (tmp_path / "builds").read_text() == "\n"


def test_what_stops_the_build_says_what_to_change(tmp_path):
    failing = fake_compiler(tmp_path, "echo 'shim.cc:1: error: no' >&2; exit 1")
    (tmp_path / "file").touch()
    code = f"""
        import os, torch
        def attempt(**settings):
            os.environ.update(settings)
            try:
                import symm.torch
            except ImportError as error:
                print(error)
        attempt(SYMM_CACHE_DIR="{tmp_path}/file/cache")
        attempt(SYMM_CACHE_DIR="{tmp_path}/cache", CXX="{tmp_path}/missing")
        attempt(CXX="{failing}")
        torch.__version__ = "2.9.1+cpu"
        attempt()
    """
    output, _ = finish(start_python(code))
    for remedy in (
        "set SYMM_CACHE_DIR",
        "install g++",
        "shim.cc:1: error: no",
        "upgrade from 2.9.1",
    ):
        assert remedy in output
    assert [file.suffix for file in Path(tmp_path, "cache").iterdir()] == [".lock"]


def test_the_backend_in_the_environment_stands_until_symm_answers_to_it(shim):
    code = """
        import symm.torch
        import torch.distributed._symmetric_memory as symm_mem
        print(symm_mem.get_backend("cuda"))
        symm.torch.answer_to()
        symm_mem.set_backend("NCCL")
        print(symm_mem.get_backend("cuda"))
    """
    assert finish(start_python(code, TORCH_SYMMMEM="NCCL"))[0] == "NCCL\nSYMM\n"


def test_options_take_keywords_over_the_environment(shim, monkeypatch):
    from symm.torch import Options

    monkeypatch.setenv("SYMM_TORCH_TRAP", "1")
    options = Options(max_blocks=3, deterministic=True, trap_on_failure=False)
    assert (options.max_blocks, options.deterministic, options.trap_on_failure) == (3, True, True)
    options.deterministic, options.unordered_replays = False, True
    assert (options.deterministic, options.unordered_replays) == (False, True)
    assert not Options(continue_on_failure=True).trap_on_failure
    with pytest.raises(TypeError, match="no option determined"):
        Options(determined=True)
    with pytest.raises(TypeError, match="takes True or False"):
        Options(deterministic="no")


@pytest.mark.parametrize(("rank", "missing"), [(0, "ranks 1, 2"), (1, "rank 0")])
def test_ranks_that_do_not_come_are_named(shim, rank, missing):
    import torch.distributed as dist

    request = SimpleNamespace(
        store=dist.HashStore(),
        group_rank=rank,
        group_size=3,
        timeout=timedelta(milliseconds=50),
        group_id="g",
    )
    with pytest.raises(dist.DistBackendError, match=f"{missing} of group g did not arrive"):
        sys.modules["symm.torch"]._create_backend(request, None)


def test_a_process_may_start_again_and_exit_with_work_under_way(shim, tmp_path):
    code = f"""
        import os, sys, time, torch, torch.distributed as dist, symm.torch
        import torch.distributed._symmetric_memory as symm_mem
        rank, tensor, handles = int(os.environ["RANK"]), symm_mem.empty(1, device="cpu"), []
        store = dist.FileStore("{tmp_path}/store", 2)
        for backend in ("symm", "cpu:symm,cuda:gloo", "symm"):
            if dist.is_initialized():
                dist.destroy_process_group()
            dist.init_process_group(backend, store=store, rank=rank, world_size=2)
            handles.append(symm_mem.rendezvous(tensor, dist.group.WORLD))
            dist.all_reduce(tensor.fill_(1))
            assert tensor.item() == 2
        def outlast_the_grace(_future):
            for _ in range(70):
                time.sleep(0.1)
            print("called back")
        unsent = dist.irecv(torch.ones(1), 1 - rank)
        if rank == 0:
            unmatched = dist.all_reduce(tensor, async_op=True).get_future().then(outlast_the_grace)
        store.set(f"under way {{rank}}", "")
        store.wait([f"under way {{1 - rank}}"])
        sys.exit(3)
    """
    ranks = [start_python(code, RANK=str(rank)) for rank in range(2)]
    assert [finish(rank, 3)[0] for rank in ranks] == ["called back\n", ""]
