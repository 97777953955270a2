"""What symm raises. Each message says what failed, and for which rank."""


class Error(RuntimeError):
    """The base of all. Raised itself when the driver or the operating system fails."""


class InvalidArgumentError(Error, ValueError):
    """A bad argument. Nothing has changed, and no peer has been told."""


class OutOfMemoryError(Error):
    """Memory, descriptors or a quota ran out, here or on the rank named."""


class UnavailableError(Error):
    """There is no daemon, driver or GPU."""


class PermissionDeniedError(Error):
    """The daemon, its directory or the driver refused this user."""


class UnsupportedError(Error):
    """This node, process or version cannot do that."""


class RankTakenError(Error):
    """Another process has that rank, or that retained buffer."""


class MismatchError(Error):
    """Ranks disagree. The message shows both sides."""


class LateError(Error, TimeoutError):
    """A rank is late, but not known to be dead."""


class PeerGoneError(Error):
    """A rank has died or left. The survivors can shrink the group, or replace it."""


class AbortedError(Error):
    """A rank or an operator aborted the group, or a rank has begun to regroup."""


BY_RESULT: dict[str, type[Error]] = {
    "SYMM_ERROR_INVALID_ARGUMENT": InvalidArgumentError,
    "SYMM_ERROR_OUT_OF_MEMORY": OutOfMemoryError,
    "SYMM_ERROR_UNAVAILABLE": UnavailableError,
    "SYMM_ERROR_PERMISSION": PermissionDeniedError,
    "SYMM_ERROR_UNSUPPORTED": UnsupportedError,
    "SYMM_ERROR_RANK_TAKEN": RankTakenError,
    "SYMM_ERROR_MISMATCH": MismatchError,
    "SYMM_ERROR_TIMEOUT": LateError,
    "SYMM_ERROR_PEER_GONE": PeerGoneError,
    "SYMM_ERROR_ABORTED": AbortedError,
    "SYMM_ERROR_SYSTEM": Error,
}
