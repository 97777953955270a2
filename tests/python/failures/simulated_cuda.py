"""What failing_ranks.py takes from torch on a GPU. torch cannot use the simulated driver."""

import contextlib
import ctypes
import os

import symm

_driver = ctypes.CDLL(os.environ["SYMM_CUDA_DRIVER"])
Handle = ctypes.c_void_p


def call(name, *arguments):
    if result := getattr(_driver, name)(*arguments):
        raise RuntimeError(f"{name} gave {result}")


def make(name, *arguments):
    call(name, ctypes.byref(made := Handle()), *arguments)
    return made


def _copy(to, source, size):
    call("cuMemcpyAsync", Handle(to), Handle(source), ctypes.c_size_t(size), None)
    call("cuStreamSynchronize", None)


class Vector:
    """Floats, which are written and read on the default stream, with no call of symm's."""

    def __init__(self, array):
        self._array = array
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    @classmethod
    def allocate(cls, count):
        array = symm.Client().allocate(4 * count, "cuda:0").array("float32")
        call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", 0))
        return cls(array)

    def __getitem__(self, index):
        return Vector(self._array[index if isinstance(index, slice) else slice(index, index + 1)])

    def fill_(self, value):
        (count,) = self._array.shape
        values = (ctypes.c_float * count)(*[value] * count)
        _copy(self._array.address, ctypes.addressof(values), self._array.nbytes)
        return self

    def item(self):
        _copy(ctypes.addressof(value := ctypes.c_float()), self._array.address, 4)
        return value.value


def wait_on_default_stream(stream):
    call("cuEventRecord", event := make("cuEventCreate", 0), Handle(stream.handle))
    call("cuStreamWaitEvent", None, event, 0)
    call("cuEventDestroy_v2", event)


class Graph:
    @contextlib.contextmanager
    def capture(self, stream):
        call("cuStreamBeginCapture_v2", Handle(stream.handle), 0)
        yield
        call("cuStreamEndCapture", Handle(stream.handle), ctypes.byref(graph := Handle()))
        self._executable = make("cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))

    def replay(self):
        call("cuGraphLaunch", self._executable, None)
