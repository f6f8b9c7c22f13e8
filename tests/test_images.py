import copy
import gc
import pickle
import tracemalloc

import cloudpickle
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from envhub import DataError, images
from envhub.agents import EnvPool, ExpertPlayer, MultiTurn, RolloutEngine
from envhub.images import Image

SIZES = st.tuples(st.integers(1, 6), st.integers(1, 9), st.just(3))


@pytest.fixture
def encoded(monkeypatch):
    """The sizes of the pictures that are written as files."""
    gc.collect()
    sizes, save = [], PIL.Image.Image.save

    def noting(picture, *args, **kwargs):
        sizes.append(picture.size)
        save(picture, *args, **kwargs)

    monkeypatch.setattr(PIL.Image.Image, "save", noting)
    return sizes


@given(arrays(np.uint8, SIZES), st.booleans())
def test_an_array_gives_the_file_of_its_pixels_at_that_time(array, is_mirrored):
    array = array[:, ::-1] if is_mirrored else array
    expected, image = Image.of(PIL.Image.fromarray(array)), Image.of(array)
    array += 1
    twins = [pickle.loads(pickle.dumps(image)), copy.deepcopy(image), image]
    assert [*twins, pickle.loads(pickle.dumps(image))] == [expected] * 4
    assert {*twins} == {Image(expected.data)}


def test_an_array_that_is_no_picture_is_refused_at_once():
    with pytest.raises(DataError, match="can't read the image"):
        Image.of(np.zeros((4, 4, 3), np.float32))


def test_a_screenshot_is_encoded_only_when_it_is_read_and_then_once(encoded):
    with EnvPool("envhub/Mobile-v0") as envs:
        [group] = RolloutEngine().run(MultiTurn(envs, ExpertPlayer()), [envs.task(0)])
    image = group.episodes[0].turns[0].image
    pickle.loads(cloudpickle.dumps(image))
    assert encoded == []
    assert image.data is image.data
    assert encoded == [image.open().size]


def test_pixels_that_are_kept_unread_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(images, "_MAX_WAITING_BYTES", 200_000)
    fade = np.repeat(np.arange(128, dtype=np.uint8), 128 * 3).reshape(128, 128, 3)
    first = Image.of(fade).data
    tracemalloc.start()
    kept = [Image.of(fade) for _ in range(40)]
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 10 * fade.nbytes
    assert {image.data for image in kept} == {first}
