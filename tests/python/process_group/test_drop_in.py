"""What installing the package does to programs that never import it."""

import os
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest
from ranks import PATIENCE, finish, start_python

import symm

SYMMCTL = str(Path(symm.__file__).parent / "bin/symmctl")


@pytest.fixture
def installed(tmp_path, shim):
    """An environment in which torch finds the package's entry points."""
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    metadata = tmp_path / "symm-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: symm\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\nsymm = {entries['symm']}\n"
            for group, entries in project["entry-points"].items()
        )
    )
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]), "OMP_NUM_THREADS": "1"}


def run_with_torch(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if "MASTER_" not in name}
    return subprocess.run(
        [SYMMCTL, "run", "--torch", *arguments],
        env={**inherited, **environment},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def test_a_program_that_asks_for_nccl_or_gloo_runs_on_symm(installed, device):
    code = f"""
        import subprocess, torch, torch.distributed as dist
        asked = "nccl" if "{device}" == "cuda" else "gloo"
        dist.init_process_group(asked)
        rank = dist.get_rank()
        place = torch.device("cpu")
        if "{device}" == "cuda":
            place = torch.device("cuda", rank % torch.cuda.device_count())
            torch.cuda.set_device(place)
        options = dist.ProcessGroupNCCL.Options() if dist.is_nccl_available() else None
        groups = [
            (asked, dist.group.WORLD),
            (asked, dist.new_group()),
            ("nccl", dist.new_group(backend="nccl", pg_options=options)),
            ("cpu:gloo,cuda:nccl", dist.new_group(backend="cpu:gloo,cuda:nccl")),
        ]
        dist.new_group([0])
        listing = subprocess.check_output(["{SYMMCTL}", "groups"], text=True)
        for name, group in groups:
            assert dist.get_backend(group) == name
            assert dist.get_backend_config(group) == "cpu:symm,cuda:symm"
            assert f"torch-{{group.group_name}}-" in listing, listing
            tensor = torch.full((4,), rank + 1.0, device=place)
            dist.all_reduce(tensor, group=group)
            assert tensor.tolist() == [3] * 4
        # As with gloo, this barrier does not wait for the GPU, which here would never end.
        on_host = dist.new_group(backend="gloo")
        early = rank == 0 and tensor.is_cuda
        if early:
            dist.all_reduce(tensor)
        dist.barrier(on_host)
        if not early:
            dist.all_reduce(tensor)
        assert tensor.tolist() == [6] * 4
        dist.destroy_process_group()
        print("done", flush=True)
    """
    ran = run_with_torch("-n", "2", "--", sys.executable, "-c", textwrap.dedent(code), **installed)
    assert (ran.returncode, ran.stdout.count("done")) == (0, 2), ran.stderr


def test_groups_that_ask_for_nccl_or_gloo_shrink_and_grow(installed, device):
    code = f"""
        import torch, torch.distributed as dist
        dist.init_process_group("nccl")
        import symm.torch
        rank, place = dist.get_rank(), torch.device("{device}")
        if place.type == "cuda":
            torch.cuda.set_device(rank % torch.cuda.device_count())
        def check(name, size, group=None):
            group = group or dist.group.WORLD
            assert dist.get_backend(group) == name
            assert group._get_backend(place).options._stands_in_for_gloo == (name == "gloo")
            dist.all_reduce(total := torch.ones(1, device=place), group=group)
            assert total.item() == size
        on_host = dist.new_group(backend="gloo")
        check("gloo", 2, on_host)
        check("nccl", 2)
        if rank == 0:
            check("gloo", 1, dist.shrink_group([1], on_host, pg_options=symm.torch.Options()))
            check("nccl", 1, dist.shrink_group([1]))
            symm.torch.grow_group(0, 2)
        else:
            dist.destroy_process_group()
            dist.init_process_group("nccl")
        check("nccl", 2)
        check("gloo", 2, dist.new_group(backend="gloo"))
        dist.destroy_process_group()
        print("done", flush=True)
    """
    ran = run_with_torch("-n", "2", "--", sys.executable, "-c", textwrap.dedent(code), **installed)
    assert (ran.returncode, ran.stdout.count("done")) == (0, 2), ran.stderr


def test_the_launcher_keeps_the_users_settings():
    show = ["--", "sh", "-c", "echo $SYMM_TORCH_DROP_IN,$MASTER_ADDR,$MASTER_PORT"]
    assert run_with_torch(*show).stdout == "1,,\n"
    given = {"MASTER_ADDR": "localhost", "MASTER_PORT": "5"}
    assert run_with_torch("-n", "1", *show, **given).stdout == "1,localhost,5\n"
    refused = run_with_torch(*show, TORCH_DEVICE_BACKEND_AUTOLOAD="0")
    assert refused.returncode != 0
    assert "TORCH_DEVICE_BACKEND_AUTOLOAD keeps PyTorch from loading symm" in refused.stderr


def test_unasked_symm_is_available_and_changes_no_other_backend(installed):
    code = """
        import sys, torch, torch.distributed as dist
        def names(backend):
            dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
            group = dist.group.WORLD
            found = group.name(), group._get_backend(torch.device("cpu")).name()
            dist.destroy_process_group()
            return found
        assert dist.is_backend_available("symm")
        before = names("gloo"), names("cpu:gloo")
        assert before == (("gloo", "gloo"),) * 2 and "symm" not in sys.modules
        assert names("symm") == names("cpu:symm") == ("custom", "symm")
        assert (names("gloo"), names("cpu:gloo")) == before
    """
    finish(start_python(code, **installed, SYMM_TORCH_DROP_IN="0"))


@pytest.mark.parametrize("action", ["train", "shard"])
def test_trainer_and_tp_plan_run_unchanged(installed, device, action):
    for package in ("transformers", "accelerate"):
        pytest.importorskip(package)
    program = [sys.executable, Path(__file__).with_name("transformers_rank.py"), action, SYMMCTL]
    if device == "cpu":
        installed["CUDA_VISIBLE_DEVICES"] = ""
    elif symm.gpu_count() == 1:
        program[:0] = ["env", "LOCAL_RANK=0"]
    done = run_with_torch("-n", "2", "--", *program, **installed)
    assert done.returncode == 0, done.stdout + done.stderr
