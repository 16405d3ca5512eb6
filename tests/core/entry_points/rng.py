from entry_points import bind_method, exercise
from mcx._core.common import list_instruction_sets, use_instruction_set
from mcx._core.rng import RandomStream, make_seed_sequence


def restore_stream(words, unread):
    stream = RandomStream()
    stream.__setstate__((words, unread))
    return stream


exercise.register(RandomStream, lambda stream: stream.words(1000))

ENTRY_POINTS = {
    "RandomStream": lambda: [RandomStream, 0],
    "RandomStream.words": bind_method(RandomStream, "words", 3),
    "RandomStream.uniform": bind_method(RandomStream, "uniform"),
    "RandomStream.state": lambda: [restore_stream, *RandomStream(0).__reduce__()[2]],
    "make_seed_sequence": lambda: [make_seed_sequence, 0],
    "list_instruction_sets": lambda: [list_instruction_sets],
    "use_instruction_set": lambda: [use_instruction_set, "portable"],
}
