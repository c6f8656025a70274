import contextlib

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.remote.servers import peer
from udvla_bench.core.images import fit_image
from udvla_bench.running.serving import codec
from udvla_bench.running.serving.codec import OPENPI, BadMessage
from udvla_policies.remote.codec import VLA_EVAL

ARRAYS = {
    "turned": np.arange(24, dtype=np.uint8).reshape(2, 4, 3)[::-1, ::-1],
    "big_endian": np.array([1.5, -2], dtype=">f4"),
    "flags": np.array([True, False]),
    "empty": np.zeros((0, 7)),
}


def assert_same(message):
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(message[name], array, strict=True)


def test_arrays_cross_to_and_from_openpi_client():
    theirs = peer("openpi_client.msgpack_numpy")
    assert_same(theirs.unpackb(OPENPI.pack(ARRAYS)))
    message = OPENPI.unpack(theirs.packb({**ARRAYS, "scalar": np.float32(0.5)}))
    assert_same(message)
    assert message["scalar"] == 0.5
    assert message["turned"].flags.writeable


def test_arrays_cross_to_vla_eval():
    hook = peer("vla_eval.protocol.numpy_codec").decode_ndarray
    assert_same(msgpack.unpackb(VLA_EVAL.pack(ARRAYS), object_hook=hook))


@pytest.mark.parametrize("shape", [(256, 256), (480, 640), (84, 84), (97, 31)])
def test_images_are_resized_as_openpi_client_does(shape):
    image = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    expected = peer("openpi_client.image_tools").resize_with_pad(image, 224, 224)
    np.testing.assert_array_equal(fit_image(image, (224, 224)), expected)


def array(dtype="<f8", shape=(1,)):
    return msgpack.packb({"a": {b"__ndarray__": True, b"data": bytes(8), b"dtype": dtype, b"shape": shape}})


def nested(depth):
    return b"\x81\xa1a" + b"\x91" * (depth - 1) + b"\x00"


REFUSED = {
    "object array": (array("|O"), "refused"),
    "record of objects": (array([["a", "O"]]), "refused"),
    "record in text": (array("O,"), "refused"),
    "shape beyond the data": (array(shape=(10**6, 10**6)), "Undecodable"),
    "nested": (nested(codec.MAX_DEPTH + 1), "nested"),
    "very nested": (nested(100_000), "nested"),
    "many values": (msgpack.packb({"a": [[0] * 1000] * 1000}), "values"),
    "not a map": (b"\x01", "Expected a map"),
    "text": ("hello", "binary"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_messages_past_the_limits_are_refused(case):
    frame, message = REFUSED[case]
    with pytest.raises(BadMessage, match=message):
        OPENPI.unpack(frame)


def test_nesting_up_to_the_limit_is_read():
    assert str(OPENPI.unpack(nested(codec.MAX_DEPTH))).count("[") == codec.MAX_DEPTH - 1


def test_object_arrays_and_oversized_messages_are_not_sent(monkeypatch):
    with pytest.raises(BadMessage, match="refused"):
        OPENPI.pack({"a": np.array([None])})
    monkeypatch.setattr(codec, "MAX_FRAME_BYTES", 100)
    with pytest.raises(BadMessage, match="limit"):
        OPENPI.pack({"a": np.zeros(100)})


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, len(array()) - 1), st.binary(max_size=3))
def test_a_corrupted_frame_raises_nothing_but_bad_message(position, patch):
    frame = array()
    with contextlib.suppress(BadMessage):
        assert isinstance(OPENPI.unpack(frame[:position] + patch + frame[position + 1 :]), dict)
