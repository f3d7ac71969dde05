import numpy as np
import pytest

from resolvent.data import Embedding


def test_an_embedding_is_a_float32_copy_that_compares_by_value():
    source = np.array([1, -2], dtype=np.float32)
    embedding = Embedding(source)
    source[0] = 9
    assert embedding == Embedding([1, -2]) != Embedding([1, -2, 0])
    assert (embedding.vector.dtype, embedding.dimension, embedding.to_list()) == (np.float32, 2, [1.0, -2.0])
    assert Embedding([]).dimension == 0


@pytest.mark.parametrize("scale", [1, 1e30, 1e-30])
def test_normalize_works_in_place_at_any_scale(scale):
    embedding = Embedding([3 * scale, 4 * scale])
    vector, before = embedding.vector, embedding.replace()
    embedding.normalize()
    assert vector.tolist() == pytest.approx([0.6, 0.8])
    assert before != embedding


def test_a_zero_vector_never_gives_nan():
    zero = Embedding([0, 0])
    zero.normalize()
    assert zero.to_list() == [0, 0]
    assert zero.cosine_similarity(Embedding([1, 2])) == 0


def test_measures_need_no_normalizing():
    assert Embedding([3, 4]).cosine_similarity(Embedding([10, 0])) == pytest.approx(0.6)
    assert Embedding([1, 1]).euclidean_distance(Embedding([4, 5])) == 5


@pytest.mark.parametrize("measure", [Embedding.cosine_similarity, Embedding.euclidean_distance])
def test_measures_refuse_unequal_dimensions(measure):
    with pytest.raises(ValueError, match="dimension 1 and 2"):
        measure(Embedding([1]), Embedding([1, 2]))


@pytest.mark.parametrize("vector", [None, "12", ["1"], 1.0, [[1.0]], [1, [2]], [np.nan], [1e39]])
def test_anything_but_a_flat_list_of_finite_numbers_is_refused(vector):
    with pytest.raises((TypeError, ValueError), match=r"^vector"):
        Embedding(vector)
