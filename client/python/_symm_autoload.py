"""Lets `init_process_group("symm")` work with no import: torch calls these as entry points.

It lies outside the package, so that a program that does not use symm loads nothing else of it.
"""

import functools
import importlib
from typing import Any


def register() -> None:
    importlib.import_module("symm.torch")


def on_import_of_torch() -> None:
    import torch.distributed as dist

    if dist.is_available() and not hasattr(dist.Backend, "_ensure_backend_registered"):
        _register_when_named(dist.distributed_c10d.BackendConfig)


def _register_when_named(config: Any) -> None:
    """For a torch that has no entry points for backends.

    There, registering any backend at once would change what "cpu:gloo" does.
    """
    original = config.__init__

    @functools.wraps(original)
    def initialize(self: object, backend: str, *arguments: object, **options: object) -> None:
        if "symm" in (part.split(":")[-1] for part in str(backend).lower().split(",")):
            register()
        original(self, backend, *arguments, **options)

    config.__init__ = initialize
