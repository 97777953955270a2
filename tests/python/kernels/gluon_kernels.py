from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def two_tables(a, a_bases, b, b_bases, rank, peer, count: gl.constexpr):
    at = gl.arange(0, count, layout=gl.BlockedLayout([1], [32], [4], [0]))
    theirs = (a.to(gl.int64) - gl.load(a_bases + rank) + gl.load(a_bases + peer)).to(a.dtype)
    target = (b.to(gl.int64) - gl.load(b_bases + rank) + gl.load(b_bases + peer)).to(b.dtype)
    gl.store(target + at, gl.load(theirs + at) + 100)
