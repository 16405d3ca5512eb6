from entry_points import bind_method, exercise
from mcx._core.common import cpu_dispatch
from mcx._core.rng import sfc64


def restore_stream(words, unread):
    stream = sfc64.RandomStream()
    stream.__setstate__((words, unread))
    return stream


exercise.register(sfc64.RandomStream, lambda stream: stream.words(1000))

ENTRY_POINTS = {
    "RandomStream": lambda: [sfc64.RandomStream, 0],
    "RandomStream.words": bind_method(sfc64.RandomStream, "words", 3),
    "RandomStream.uniform": bind_method(sfc64.RandomStream, "uniform"),
    "RandomStream.state": lambda: [restore_stream, *sfc64.RandomStream(0).__reduce__()[2]],
    "make_seed_sequence": lambda: [sfc64.make_seed_sequence, 0],
    "list_instruction_sets": lambda: [cpu_dispatch.list_instruction_sets],
    "use_instruction_set": lambda: [cpu_dispatch.use_instruction_set, "portable"],
}
