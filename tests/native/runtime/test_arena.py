from tests.support.oracle import rounds
from tflrun.native.lower.program import Buffer, KernelCall
from tflrun.native.runtime.arena import Arena


def test_buffers_that_are_alive_together_never_overlap():
    for rng in rounds("arena"):
        buffers = [Buffer(int(size)) for size in rng.integers(1, 999, 60)]
        uses = [(buffers[rng.integers(max(0, n - 4), n)], buffers[n]) for n in range(1, 60)]
        arena = Arena([KernelCall(None, None, pair, 1, 0, 0) for pair in uses], buffers[:1], buffers[-1:])
        for moment in range(len(uses)):
            alive = {b for pair in uses[: moment + 1] for b in pair} & {
                b for pair in uses[moment:] for b in pair
            }
            edges = [
                edge
                for b in sorted(alive, key=arena.offsets.get)
                for edge in (arena.offsets[b], arena.offsets[b] + b.size)
            ]
            assert edges == sorted(edges)
        assert arena.size < sum(buffer.size for buffer in buffers) / 3
