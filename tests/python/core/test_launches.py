"""Real launchers, and the library in a process that is short of something."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from ranks import finish, running_daemon, start_python
from test_interpreter import wait_until_listed

import symm

SYMMCTL = Path(symm.__file__).parent / "bin/symmctl"

# The first attempt fails, and leaves behind a rank 1 that waits for ever.
RESTARTING_JOB = """
import os, subprocess, sys, time, symm
rank, attempt = int(os.environ["RANK"]), os.environ["TORCHELASTIC_RESTART_COUNT"]
if attempt == "1":
    symm.Client().join("attempts", rank, 2).barrier()
    os.write(1, b"met\\n")
elif rank == 1:
    code = "import symm; symm.Client().join('attempts', 1, 2, timeout=1000)"
    quiet = dict(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    subprocess.Popen([sys.executable, "-c", code], start_new_session=True, **quiet)
    while b"joining" not in subprocess.check_output([sys.argv[1], "groups"]):
        time.sleep(0.02)
    sys.exit(1)
"""


def test_an_attempt_of_torchrun_does_not_meet_a_rank_of_the_one_before(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(RESTARTING_JOB)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--max-restarts=1"]
    with running_daemon() as folder:
        ctl = [SYMMCTL, "--runtime-dir", folder]
        job = subprocess.Popen(
            [*ctl, "run", "-n", "1", "--", *torchrun, "--nproc-per-node=2", script, SYMMCTL],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        try:
            assert finish(job)[0] == "met\nmet\n"
            assert b"joining 1; missing 0" in subprocess.check_output([*ctl, "groups"])
        finally:
            subprocess.run([*ctl, "abort", "attempts"], check=False)


def test_ctrl_c_in_a_join_tells_the_peers_and_frees_the_rank():
    process = start_python("""
        import symm
        client = symm.Client()
        try:
            client.join("notebook", 0, 3, timeout=1000)
        except KeyboardInterrupt:
            client.join("notebook", 0, 2).barrier()
    """)
    peer = start_python("""
        import symm
        client = symm.Client()
        try:
            client.join("notebook", 1, 3, timeout=1000)
        except symm.AbortedError as error:
            print(error)
        client.join("notebook", 1, 2).barrier()
    """)
    wait_until_listed("notebook", "ranks 0, 1 have waited")
    process.send_signal(signal.SIGINT)
    assert "it was interrupted" in finish(peer)[0]
    finish(process)


def test_exit_does_not_wait_for_a_daemon_that_is_stopped():
    code = """
        import json, os, signal, subprocess, symm
        client = symm.Client()
        groups = [client.join(name, 0, 1) for name in "ab"]
        window = groups[0].allocate(8)
        status = subprocess.check_output([os.environ["SYMMCTL"], "status", "--json"])
        print(pid := json.loads(status)["pid"], flush=True)
        os.kill(pid, signal.SIGSTOP)
    """
    with running_daemon() as folder:
        process = start_python(
            code, SYMM_RUNTIME_DIR=folder, SYMM_DAEMON_TIMEOUT="1h", SYMMCTL=str(SYMMCTL)
        )
        pid = int(process.stdout.readline())
        try:
            finish(process)
        finally:
            os.kill(pid, signal.SIGCONT)


def test_connecting_without_threads_is_an_error_and_can_be_tried_again():
    code = """
        import ctypes, symm
        libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(128)
        def set_stack(size):
            libc.pthread_attr_init(attributes)
            libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(size))
            libc.pthread_setattr_default_np(attributes)
        set_stack(1 << 60)
        try:
            symm.Client()
        except symm.Error as error:
            print(error)
        set_stack(8 << 20)
        symm.Client().join("threads", 0, 1).barrier()
    """
    assert "cannot start a thread" in finish(start_python(code))[0]


def test_another_protobuf_in_the_global_scope_is_named(tmp_path):
    # It stands in for another release, whose messages have another layout.
    source = """
        #include <cstdlib>
        #include <string>
        namespace google::protobuf {
        void ShutdownProtobufLibrary() {}
        struct MessageLite { std::string SerializeAsString() const; };
        std::string MessageLite::SerializeAsString() const { std::abort(); }
        }
    """
    library = tmp_path / "libother.so"
    compiler = ["c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", library]
    subprocess.run(compiler, input=source, text=True, check=True)
    code = f"""
        import ctypes
        ctypes.CDLL("{library}", ctypes.RTLD_GLOBAL)
        import symm
        try:
            symm.Client()
        except symm.UnsupportedError as error:
            print(error)
    """
    assert 'libother.so" puts its own Protobuf' in finish(start_python(code))[0]
    later = f"import ctypes, symm; ctypes.CDLL('{library}', ctypes.RTLD_GLOBAL); symm.Client()"
    finish(start_python(later))
