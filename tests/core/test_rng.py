import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from mcx._core.common import list_instruction_sets, use_instruction_set
from mcx._core.rng import RandomStream

GENERATORS = 32
UNLIKELY = 1e-4


@pytest.fixture(params=list_instruction_sets())
def instruction_set(request):
    use_instruction_set(request.param)
    yield
    use_instruction_set(list_instruction_sets()[-1])


def numpy_generator(seed, lane):
    """numpy's SFC64, seeded as it seeds itself, from this lane's three words."""
    words = np.random.SeedSequence(seed).generate_state(3 * GENERATORS, np.uint64)
    generator = np.random.SFC64()
    start = np.append(words[3 * lane : 3 * lane + 3], np.uint64(1))
    generator.state = {**generator.state, "state": {"state": start}}
    generator.random_raw(12)
    return generator


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 2**130) | st.lists(st.integers(0, 2**64), min_size=1, max_size=4))
def test_the_first_generator_is_numpys_sfc64(seed):
    words = RandomStream(seed).words(100 * GENERATORS)
    np.testing.assert_array_equal(words[::GENERATORS], np.random.SFC64(seed).random_raw(100))


def test_every_instruction_set_gives_independent_sfc64_streams(instruction_set):
    expected = np.stack([numpy_generator(7, lane).random_raw(500) for lane in range(GENERATORS)])
    np.testing.assert_array_equal(RandomStream(7).words(expected.size), expected.T.ravel())


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(0, 600), min_size=1, max_size=6))
def test_words_do_not_depend_on_how_they_are_asked_for(counts):
    random = RandomStream(1)
    pieces = np.concatenate([random.words(count) for count in counts])
    np.testing.assert_array_equal(pieces, RandomStream(1).words(sum(counts)))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("drawn", [0, 5, 256, 300])
def test_a_copy_carries_on_the_same_stream(clone, drawn):
    random = RandomStream(2)
    random.words(drawn)
    np.testing.assert_array_equal(clone(random).words(600), random.words(600))


def test_bytes_are_even_at_every_place_in_a_word():
    for column in RandomStream(3).words(200_000).view(np.uint8).reshape(-1, 8).T:
        assert stats.chisquare(np.bincount(column, minlength=256)).pvalue > UNLIKELY


@pytest.mark.parametrize("lag", [1, 2, GENERATORS, 256])
def test_words_are_independent_within_and_across_generators(lag):
    top = (RandomStream(4).words(200_000) >> np.uint64(60)).astype(int)
    pairs = np.bincount(16 * top[:-lag] + top[lag:], minlength=256).reshape(16, 16)
    assert stats.chi2_contingency(pairs).pvalue > UNLIKELY


def test_neighbouring_seeds_are_unrelated():
    firsts = [RandomStream(seed).uniform() for seed in range(3000)]
    assert stats.kstest(firsts, "uniform").pvalue > UNLIKELY


def test_uniform_is_the_top_53_bits():
    random = RandomStream(5)
    expected = (RandomStream(5).words(1000) >> np.uint64(11)) / 2**53
    assert [random.uniform() for _ in range(1000)] == expected.tolist()


@pytest.mark.parametrize("seed", [-1, 1.5, "seed", [1, -2]])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises((TypeError, ValueError), match="seed must be"):
        RandomStream(seed)
