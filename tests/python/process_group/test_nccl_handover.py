"""Stock PyTorch on symm's libnccl, in a job that spans two daemons."""

import inspect
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import running_daemon

import symm

SYMMCTL = Path(symm.__file__).parent / "bin/symmctl"
PATIENCE = 150
SETTINGS = {
    "NCCL_DEBUG": "INFO",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
    "OMP_NUM_THREADS": "1",
}
SHARING = {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_NVLS_ENABLE": "0", "NCCL_MAX_CTAS": "4"}


def rank_main(rank, port, splits, symmctl, result):
    """Runs as a program of its own, which imports nothing of symm's."""
    import faulthandler
    import json
    import subprocess
    from pathlib import Path

    import torch
    import torch.distributed as dist
    from torch import nn
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def new_model():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 8)).to(device)

    def train(model, rows):
        inputs = torch.randn(16, 32, generator=torch.Generator().manual_seed(1))[rows].to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5, foreach=False)
        losses = []
        for _ in range(8):
            loss = nn.functional.mse_loss(model(inputs), inputs[:, :8])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return torch.tensor(losses, device=device)

    faulthandler.enable()
    faulthandler.dump_traceback_later(100)
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    expected = train(new_model(), slice(None))
    # With a device, PyTorch splits the world's communicator. Without, each group has its own ID.
    dist.init_process_group(
        "nccl",
        store=dist.TCPStore("127.0.0.1", port, is_master=False),
        rank=rank,
        world_size=4,
        device_id=device if splits else None,
    )
    mesh = init_device_mesh(device.type, (2, 2), mesh_dim_names=("across", "within"))
    model = new_model()
    for part in (model[0], model[2], model):
        fully_shard(part, mesh=mesh)
    losses = train(model, slice(rank, None, 4))
    dist.all_reduce(losses, dist.ReduceOp.AVG)
    found = {"losses": losses.tolist(), "expected": expected.tolist()}
    found |= json.loads(subprocess.check_output([symmctl, "groups", "--json"]))
    Path(result).write_text(json.dumps(found))
    # No rank leaves until all have their listings.
    dist.all_reduce(losses)
    torch.cuda.synchronize()
    dist.destroy_process_group()


def run_job(daemons, splits, folder, settings):
    """Each rank's exit code and log. The logs and the daemons' groups are printed on a failure."""
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    processes = []
    for rank in range(4):
        arguments = (rank, store.port, splits, str(SYMMCTL), str(folder / f"{rank}.json"))
        code = f"{inspect.getsource(rank_main)}\nrank_main{arguments!r}"
        with (folder / f"{rank}.log").open("w") as log:
            processes.append(
                subprocess.Popen(
                    [SYMMCTL, "run", "--nccl", "--", sys.executable, "-u", "-c", code],
                    env={**os.environ, **settings, "SYMM_RUNTIME_DIR": daemons[rank // 2]},
                    stdout=log,
                    stderr=log,
                )
            )
    deadline = time.monotonic() + PATIENCE
    while True:
        codes = [process.poll() for process in processes]
        if None not in codes or any(codes) or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    for daemon in daemons:
        environment = {**os.environ, "SYMM_RUNTIME_DIR": daemon}
        subprocess.run([SYMMCTL, "groups"], env=environment, check=False)
    for process in processes:
        process.terminate()
    for process in processes:
        process.wait()
    logs = [(folder / f"{rank}.log").read_text(errors="replace") for rank in range(4)]
    for rank, log in enumerate(logs):
        lines = [line for line in log.splitlines() if " INFO " not in line or "Init " in line]
        print(f"==== rank {rank}, exit code {codes[rank]}", *lines[-80:], sep="\n")
        print("---- its last lines", *log.splitlines()[-10:], sep="\n")
    return codes, logs


@pytest.mark.parametrize("splits", [True, False], ids=["splits", "ids"])
def test_a_mesh_trains_over_two_daemons(device, splits, tmp_path):
    if device == "cpu":
        pytest.skip("NCCL is for GPUs")
    shares = symm.gpu_count() < 4
    if shares and "SYMM_REAL_NCCL" not in os.environ:
        pytest.skip("ranks that share a GPU need SYMM_REAL_NCCL to name NCCL 2.30.3 or later")
    with running_daemon() as first, running_daemon() as second:
        codes, logs = run_job(
            (first, second), splits, tmp_path, SETTINGS | SHARING if shares else SETTINGS
        )
    assert codes == [0] * 4
    assert "a communicator of 4 ranks goes to the real NCCL" in logs[0]
    for rank, log in enumerate(logs):
        # The world and the group across the daemons, and not the group within one.
        created = [line for line in log.splitlines() if "Init COMPLETE" in line]
        assert [sum(f" nranks {n} " in line for line in created) for n in (4, 2)] == [1, 1], created
        found = json.loads((tmp_path / f"{rank}.json").read_text())
        assert [(group["name"][:5], group["size"]) for group in found["groups"]] == [("nccl-", 2)]
        assert found["expected"][-1] < 0.8 * found["expected"][0], "any gradient would do"
        torch.testing.assert_close(found["losses"], found["expected"], rtol=1e-4, atol=0)
