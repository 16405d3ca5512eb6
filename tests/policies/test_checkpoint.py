import enum
import errno
import json
import os
import signal
import struct
import subprocess
import sys
import tracemalloc
import zlib
from collections import namedtuple
from fractions import Fraction
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mcx
from mcx.common.importance_sampling import SAMPLINGS
from mcx.mdp.objectives import AverageReward, Discounted, FiniteHorizon

FORMAT_1 = Path(__file__).parent / "format-1.mcx"
FORMAT_2 = Path(__file__).parent / "format-2.mcx"
FORMAT_2_PLAN = Path(__file__).parent / "format-2-plan.mcx"
Point = namedtuple("Point", "x y")
Suit = enum.IntEnum("Suit", "CLUBS HEARTS")
Move = enum.StrEnum("Move", "LEFT")
EVERY_KIND = [
    *(None, True, -7, 2**70, 0.5, 2j, "é\ud800", b"\xff", (), (1, ("a", None))),
    *(np.datetime64("2020-02-29"), np.timedelta64(90, "s")),
]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.fixture(scope="module")
def shared_path(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoints") / "shared_path.mcx"


@pytest.fixture
def path(tmp_path):
    """A file that already holds a policy."""
    make_policy(["old"]).save(tmp_path / "policy.mcx")
    return tmp_path / "policy.mcx"


def make_policy(states):
    policy = mcx.Policy()
    for value, state in enumerate(states):
        policy.update(state, "a", value)
    return policy


def save_and_load(policy, path):
    policy.save(path)
    return mcx.Policy.load(path)


def read_contents(policy):
    """All that can be read from a policy, with floats compared by their bits."""
    return {
        (state, action): (
            rank,
            value.hex(),
            policy.visits(state, action),
            policy.standard_error(state, action).hex(),
            policy.state_value(state).hex(),
        )
        for state in policy.states()
        for rank, (action, value) in enumerate(policy.actions(state).items())
    }


def make_nested_tuple(depth):
    return reduce(lambda inner, _: (inner,), range(depth), 0)


labels = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters(exclude_categories=()))
    | st.binary(),
    lambda inner: st.lists(inner, max_size=4).map(tuple),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(st.lists(labels, unique=True, max_size=8))
def test_builtin_labels_round_trip(shared_path, states):
    assert repr(save_and_load(make_policy(states), shared_path).states()) == repr(states)


@pytest.mark.parametrize(
    "label",
    [
        *EVERY_KIND,
        *(
            2**63 - 1,
            2**63,
            -(2**63) - 1,
            float("inf"),
            "",
            "\0",
            "\ud83d\ude00",
            make_nested_tuple(100),
        ),
        *(np.bool_(True), np.int8(-3), np.uint64(2**64 - 1), np.float16(0.1), np.float32(0.1)),
        *(np.longdouble(0.25), np.complex64(0.1j), np.str_("a"), np.bytes_(b"a")),
        *(np.datetime64(5, "25ns"), (np.int64(1), (np.float32(0.3),))),
        *(Point(1, Point(2, 3)), Suit.HEARTS, Move.LEFT),
        pytest.param(-(10**5000), id="5000 digits"),
    ],
    ids=ascii,
)
def test_a_label_comes_back_equal_as_state_and_as_action(label, path):
    policy = mcx.Policy()
    policy.update(label, label, 1.5)
    assert save_and_load(policy, path).actions(label) == {label: 1.5}


@pytest.mark.parametrize(
    "label", [object(), frozenset([1]), Fraction(1, 3), (1, (len,)), make_nested_tuple(101)]
)
def test_an_unstorable_label_is_refused_before_the_file_is_touched(label, path):
    with pytest.raises((TypeError, ValueError), match="cannot store"):
        make_policy([0, label]).save(path)
    assert mcx.Policy.load(path).states() == ["old"]
    assert list(path.parent.iterdir()) == [path]


def test_labels_that_were_never_learnt_do_not_stop_a_save(path):
    policy = make_policy(["first"])
    mcx.MonteCarloPrediction()(mcx.Episode([("cut", "a", 1)], False, object()), policy)
    with pytest.raises(ZeroDivisionError):
        mcx.MonteCarlo(alpha=lambda n: 1 / 0)([(object(), object(), 1)], policy)
    mcx.MonteCarloPrediction()([("last", "b", 2)], policy)
    assert read_contents(save_and_load(policy, path)) == read_contents(policy)


def test_actions_keep_their_order_and_whether_they_were_declared(path):
    declared = save_and_load(mcx.Policy(actions=["z", "a"]), path)
    assert (declared.declared_actions, len(declared)) == (("z", "a"), 0)
    assert save_and_load(mcx.Policy(), path).declared_actions is None

    policy = mcx.Policy()
    with pytest.raises(ZeroDivisionError):
        mcx.MonteCarlo(alpha=lambda n: 1 / 0)([(0, "z", 1)], policy)
    policy.update(0, "a", 1)
    for each in (save_and_load(policy, path), policy):
        each.update(0, "z", 1)
        assert each.best_action(0) == "z"


LEARNERS = [
    mcx.MonteCarlo(0.9),
    mcx.MonteCarlo(0.9, first_visit=False),
    mcx.MonteCarlo(0.9, alpha=0.1),
    mcx.MonteCarlo(0.9, alpha=lambda n: n**-0.7),
    mcx.MonteCarloPrediction(0.9),
    mcx.OffPolicyMonteCarlo(0.9),
    mcx.Retrace(0.9),
    *(mcx.OffPolicyPrediction(0.9, mcx.Uniform(4), sampling=name) for name in SAMPLINGS),
]


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: type(learner).__name__)
def test_learning_resumed_after_a_load_matches_uninterrupted_learning(learner, path):
    episodes = mcx.play("FrozenLake-v1", mcx.Uniform(), episodes=600, seed=0, max_steps=12)
    unbroken = mcx.Policy()
    learner(episodes[:300], unbroken)
    resumed = save_and_load(unbroken, path)
    for policy in (unbroken, resumed):
        learner(episodes[300:], policy)
    assert read_contents(resumed) == read_contents(unbroken)

    resumed = save_and_load(unbroken, path)
    for policy in (unbroken, resumed):
        mcx.train("FrozenLake-v1", learner, policy, episodes=2000, seed=1)
    assert read_contents(resumed) == read_contents(unbroken)
    assert any(resumed.best_value(state) for state in resumed.states())


def test_weights_past_the_range_of_a_float_are_kept(path):
    def episode(reward):
        return [("start", 0, 0, 1.0)] + [("on", 0, 0, 0.01)] * 400 + [("end", 0, reward, 1.0)]

    learner, policy = mcx.OffPolicyPrediction(1.0, lambda state, action: 1.0), mcx.Policy()
    learner(episode(1), policy)
    policy = save_and_load(policy, path)
    learner([("start", 0, 1000, 1.0)], policy)
    learner(episode(3), policy)
    assert policy.value("start", 0) == pytest.approx(2)


def test_the_format_1_fixture_still_loads():
    policy = mcx.Policy.load(FORMAT_1)
    assert repr(policy.states()) == repr(EVERY_KIND)
    assert policy.declared_actions == ("stick", "hit")
    for k, state in enumerate(EVERY_KIND):  # each saw the returns k and k + 2
        assert policy.actions(state) == {"hit": k + 1}
        assert (policy.visits(state, "hit"), policy.standard_error(state, "hit")) == (2, 1)
        assert policy.state_value(state) == k + 1


def test_the_format_2_fixture_loads_its_values():
    """State k first saw the returns k and k + 2 after "hit", which became its incumbent.

    At gamma 0.5 it then counted those two episodes, and one in which "stick" pays k + 1 and leads
    to "last", which pays 1. A truncated episode stayed in "loop" for 3 steps with reward 1.
    """
    policy = mcx.Policy.load(FORMAT_2)
    assert repr(policy.states()) == repr([*EVERY_KIND, "last", "loop"])
    assert policy.declared_actions == ("stick", "hit")
    for k, state in enumerate(EVERY_KIND):
        assert policy.actions(state) == {"stick": np.nextafter(k + 1, 0), "hit": k + 1}
        assert (policy.visits(state, "stick"), policy.visits(state, "hit")) == (1, 2)
        assert policy.state_value(state) == k + 1
    assert (policy.actions("last"), policy.actions("loop")) == ({"stick": 1}, {"hit": 2})


def test_a_format_2_plan_loads_its_objective():
    """At gamma 0.5, it counted 3 steps that stayed in "loop" with reward 1."""
    policy = mcx.Policy.load(FORMAT_2_PLAN)
    policy.update("loop", "hit", -1)
    policy.merge(mcx.Policy.load(FORMAT_2_PLAN))  # plans again, for the stored gamma
    assert (policy.value("loop", "hit"), policy.visits("loop", "hit")) == (2, 6)


def test_the_format_2_fixture_loads_its_counts_and_keeps_its_given_actions():
    policy = mcx.Policy.load(FORMAT_2).merge(mcx.Policy.load(FORMAT_2))
    assert (policy.value("loop", "hit"), policy.visits("loop", "hit")) == (2, 6)
    assert {policy.best_action(state) for state in EVERY_KIND} == {"hit"}

    mcx.CertaintyEquivalence(0.5)([("last", "stick", 26)], policy)  # after 24 rewards of 1
    assert policy.value("last", "stick") == pytest.approx(2)
    assert list(policy._take_snapshot().counts.max_lengths) == [2, 3]


@posix_only
def test_a_save_keeps_permissions_and_follows_a_link(path):
    link = path.with_name("latest")
    link.symlink_to(path.name)
    path.chmod(0o640)
    make_policy(["new"]).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert mcx.Policy.load(path).states() == ["new"]


@posix_only
def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for target in (tmp_path / "pipe", tmp_path):
        with pytest.raises(OSError, match="not a regular file"):
            mcx.Policy().save(target)


def test_a_missing_directory_or_file_is_named(tmp_path):
    for call in (mcx.Policy().save, mcx.Policy.load):
        with pytest.raises(FileNotFoundError, match=r"policy\.mcx"):
            call(tmp_path / "nowhere" / "policy.mcx")


def save_in_subprocess(path, fault_injection):
    script = f"""
import os, resource, signal, sys, numpy, mcx, mcx.policies.checkpoint.serialization
policy = mcx.Policy.from_table(range(10_000), [0], numpy.ones((10_000, 1)))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
def limit_file_size(size): resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
def kill_process(*_): os.kill(os.getpid(), signal.SIGKILL)
{fault_injection}
policy.save(sys.argv[1])
"""
    return subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)


@posix_only
@pytest.mark.parametrize(
    "fault_injection",
    [
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL); limit_file_size(100_000)",
        "os.fsync = kill_process",
    ],
    ids=["half written", "all written"],
)
def test_a_kill_in_mid_save_leaves_the_old_file(fault_injection, path):
    assert -save_in_subprocess(path, fault_injection).returncode in (signal.SIGXFSZ, signal.SIGKILL)
    assert mcx.Policy.load(path).states() == ["old"]


@posix_only
def test_a_full_disk_leaves_the_old_file_and_no_temporary_file(path):
    assert f"[Errno {errno.EFBIG}]" in save_in_subprocess(path, "limit_file_size(100_000)").stderr
    assert mcx.Policy.load(path).states() == ["old"]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_failed_flush_leaves_the_old_file(error, path, monkeypatch):
    def fail(descriptor):
        raise error

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        make_policy(["new"]).save(path)
    assert mcx.Policy.load(path).states() == ["old"]
    assert list(path.parent.iterdir()) == [path]


# From here on, files are written as docs/checkpoints.md describes them, without mcx.


def build_checkpoint_bytes(body, version=1):
    return struct.pack("<8sIIQ", b"\x89MCX\r\n\x1a\n", version, zlib.crc32(body), len(body)) + body


def pack_numbers(code, *values):
    return struct.pack(f"<{len(values)}{code}", *values)


def pack_cell(shift=1.0, weight=1.0):
    return struct.pack("<5d2i", 0, 0, weight, 1, shift, 0, 3)


def build_file(version=1, **changes):
    parts = {
        "declared": [b"\0"],
        "states": [b"\2\2", pack_numbers("q", 10, 20), b"[]"],
        "actions": [b"\5", json.dumps(["go"]).encode()],
        "pairs": [pack_numbers("i", 0, 1), pack_numbers("i", 0, 0)],
        "cells": [pack_cell(1.5) + pack_cell(2.5), b""],
    } | changes
    sections = [section for part in parts.values() for section in part]
    return build_checkpoint_bytes(
        b"".join(pack_numbers("Q", len(s)) + s + bytes(-len(s) % 8) for s in sections), version
    )


def load(data, path):
    path.write_bytes(data)
    return mcx.Policy.load(path)


def test_a_file_written_from_the_description_loads(path):
    assert load(build_file(), path).values([10, 20], ["go"]).tolist() == [[1.5], [2.5]]


def build_scheduled_file(values=(4, 3, 2, 1), states=(20, 10), action="go", indices=(0, 0, -1, 0)):
    labels = [b"\2" * len(states), pack_numbers("q", *states), b"[]"]
    labels += [b"\5", json.dumps([action]).encode()]
    schedule = [pack_numbers("d", *values), *labels, pack_numbers("b", *indices)]
    return build_file(version=3, counts=[b""], schedule=schedule)


def test_a_schedule_written_from_the_description_loads(path):
    policy = load(build_scheduled_file(), path)
    assert policy.horizon == 2
    assert [policy.best_value(state, t) for t in (0, 1) for state in (20, 10)] == [4, 3, None, 1]
    assert (policy.to_dict(0), policy.to_dict(1)) == ({10: "go", 20: "go"}, {10: "go", 20: None})


@pytest.mark.parametrize(
    "objective",
    [
        *(None, Discounted(0.5), FiniteHorizon(0), FiniteHorizon(7, 0.5)),
        *(FiniteHorizon(7, 0.5, True), AverageReward(), AverageReward(7)),
    ],
    ids=repr,
)
def test_every_objective_round_trips(objective, path):
    policy = mcx.Policy.load(FORMAT_2)
    policy._objective = objective
    assert save_and_load(policy, path)._objective == objective


DAMAGED = {
    "no schedule section": build_file(version=3, counts=[b""]),
    "a scheduled index too high": build_scheduled_file(indices=(0, 0, 1, 0)),
    "a scheduled index too low": build_scheduled_file(indices=(0, 0, -2, 0)),
    "too few scheduled indices": build_scheduled_file(indices=(0, 0)),
    "a partial scheduled step": build_scheduled_file(values=(1, 2, 3), indices=(0, 0, 0)),
    "a scheduled NaN": build_scheduled_file(values=(1, 2, 3, np.nan)),
    "a scheduled state twice": build_scheduled_file(states=(10, 10)),
    "an unknown scheduled action": build_scheduled_file(action="stop"),
    "empty": b"",
    "a pickle": b"cbuiltins\nprint\n(S'this was unpickled'\ntR.",
    "version 0": build_checkpoint_bytes(build_file()[24:], version=0),
    "a size of exabytes": build_file()[:16] + pack_numbers("Q", 2**62) + build_file()[24:],
    "a section of exabytes": build_checkpoint_bytes(pack_numbers("Q", 2**62)),
    "extra bytes": build_file() + b"\0",
    "an extra section": build_file(extra=[b""]),
    "a missing section": build_file(cells=[]),
    "a state twice": build_file(states=[b"\2\2", pack_numbers("q", 10, 10), b"[]"]),
    "equal states": build_file(states=[b"\1\3", b"\1", pack_numbers("d", 1)]),
    "an action twice": build_file(actions=[b"\0\0"]),
    "a pair twice": build_file(pairs=[pack_numbers("i", 1, 1), pack_numbers("i", 0, 0)]),
    "a pair outside": build_file(pairs=[pack_numbers("i", 0, 2), pack_numbers("i", 0, 0)]),
    "a NaN label": build_file(states=[b"\3\3", pack_numbers("d", 1, np.nan)]),
    "a NaN inside": build_file(
        actions=[b"\7", pack_numbers("I", 1), b"\3", pack_numbers("d", np.nan)]
    ),
    "not a time": build_file(actions=[b"\10", pack_numbers("q", -(2**63)), b'["[s]"]']),
    "a dtype for a unit": build_file(actions=[b"\10", pack_numbers("q", 1), b'["[s],O"]']),
    "a unit of no length": build_file(actions=[b"\10", pack_numbers("q", 1), b'["[0s]"]']),
    "an unknown kind": build_file(actions=[b"\xff"]),
    "a list for a text": build_file(actions=[b"\5", b"[[]]"]),
    "endless JSON": build_file(actions=[b"\5", b"[" * 20_000]),
    "endless tuples": build_file(actions=[b"\7", pack_numbers("I", 1)] * 2000 + [b"\0"]),
    "a tuple of gigabytes": build_file(actions=[b"\7", pack_numbers("I", 2**32 - 1), b"\0"]),
    "too few cells": build_file(cells=[pack_cell(), b""]),
    "too few state cells": build_file(cells=[pack_cell() * 2, pack_cell()]),
    "a NaN value": build_file(cells=[pack_cell() + pack_cell(np.nan), b""]),
    "a negative weight": build_file(cells=[pack_cell() + pack_cell(weight=-1), b""]),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_file_is_refused_in_little_memory(damage, path):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"policy\.mcx.*damaged"):
            load(DAMAGED[damage], path)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_a_newer_format_is_reported(path):
    with pytest.raises(ValueError, match="version is 4, newer"):
        load(build_checkpoint_bytes(b"", version=4), path)


def test_every_truncation_and_every_changed_byte_is_detected(path):
    whole = build_file()
    for at in range(len(whole)):
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            with pytest.raises(ValueError, match="cannot load"):
                load(data, path)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.randoms(use_true_random=False), st.binary(min_size=1, max_size=8))
def test_damage_with_a_valid_checksum_is_refused_or_harmless(shared_path, random, noise):
    body = bytearray(FORMAT_1.read_bytes()[24:])
    at = random.randrange(len(body))
    body[at : at + len(noise)] = noise
    try:
        policy = load(build_checkpoint_bytes(body), shared_path)
    except ValueError as error:
        assert "damaged" in str(error)
        return
    for state, action in read_contents(policy):
        mcx.MonteCarloPrediction()([(state, action, 1)], policy)


def test_counts_written_from_the_description_of_format_2_load(path):
    version_1_body = build_file()[24:]
    state = load(build_file(), path).states()[0]

    def build_format_2(next_state):
        header = struct.pack("<qqqdd", 1, 0, 0, 0.5, 0)
        transition = struct.pack("<dddii", 3, 8.0, 0, 0, next_state)
        flags = bytes(len(load(build_file(), path)))
        sections = (
            struct.pack("<Q", len(s)) + s + bytes(-len(s) % 8) for s in (header, transition, flags)
        )
        return build_checkpoint_bytes(version_1_body + b"".join(sections), version=2)

    policy = load(build_format_2(-1), path)
    action = policy.to_frame().action.tolist()[0]
    mcx.CertaintyEquivalence(0.5)([(state, action, 0)], policy)
    assert policy.value(state, action) == 6
    with pytest.raises(ValueError, match="transition 0"):
        load(build_format_2(100), path)
