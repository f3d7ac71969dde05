import pytest

from resolvent.data import Image

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def test_an_image_by_url_has_no_data():
    image = Image(url="https://example.com/a.png").replace(revised_prompt="a cat")
    assert (image.base64_data, image.mime_type, image.revised_prompt) == (None, None, "a cat")
    with pytest.raises(ValueError, match="no base64_data"):
        image.to_bytes()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "exactly one of url and base64_data"),
        ({"url": "a.png", "base64_data": "YQ==", "mime_type": "image/png"}, "exactly one"),
        ({"base64_data": "YQ=="}, "mime_type is required"),
        ({"base64_data": "not base64!", "mime_type": "image/png"}, "base64_data is not base64"),
        ({"base64_data": "YQ==", "mime_type": "png"}, "mime_type must look like"),
        ({"url": "not a url"}, "url must"),
        ({"url": "http://[broken"}, "url is malformed"),
    ],
)
def test_an_impossible_image_is_refused(fields, cause):
    with pytest.raises(ValueError, match=cause):
        Image(**fields)


@pytest.mark.parametrize(
    ("data", "kind"),
    [(PNG, "png"), (b"\xff\xd8\xff\xe0", "jpeg"), (b"GIF89a", "gif"), (b"RIFF\n\0\0\0WEBP", "webp")],
)
def test_the_content_tells_the_type_whatever_the_name(tmp_path, data, kind):
    (file := tmp_path / "a.jpg").write_bytes(data)
    image = Image.from_file(file)
    assert (image.mime_type, image.to_bytes()) == (f"image/{kind}", data)
    assert image == Image.from_bytes(data) == Image.from_data_url(image.to_data_url())


def test_other_formats_need_a_type_or_a_telling_name(tmp_path):
    for name in ("a.svg", "a.png"):
        (tmp_path / name).write_text("<svg/>")
    assert Image.from_file(tmp_path / "a.svg") == Image.from_data_url("data:image/svg+xml,%3Csvg/%3E")
    with pytest.raises(ValueError, match=r"a\.png is not an image"):
        Image.from_file(tmp_path / "a.png")
    with pytest.raises(ValueError, match="give its mime_type"):
        Image.from_bytes(b"<svg/>")
    with pytest.raises(ValueError, match="must be a data URL"):
        Image.from_data_url("https://example.com/a.png")


def test_base64_is_unwrapped_and_kept_out_of_the_repr():
    image = Image(base64_data="YWJj\nZGVm\n", mime_type="image/png")
    assert image.base64_data == "YWJjZGVm"
    assert repr(image) == "Image(base64_data=<8 characters>, mime_type='image/png')"
