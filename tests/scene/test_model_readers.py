"""Whatever a model's file holds, it gives a model or an `InputError`, and never a crash."""

import contextlib
import io
import zipfile

import mujoco
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mjxroll as mr
from mjxroll.scene.loading.model_source import load_model

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

BODY = '<body name="fuß"><joint/><geom size="1"/></body>'
MODEL = f"<mujoco><worldbody>{BODY}</worldbody></mujoco>"
OBJ = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nv 1 1 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
PIECES = st.sampled_from(
    [b"", b"<", b">", b'"', b"&", b"\0", b"\xff", b"\xef\xbb\xbf", b"<!--", b"<xacro:a/>", b"9e999",
     b'<?xml encoding="hex"?>', b'<include file="a.xml"/>', b'<include file="&#0;"/>']
)  # fmt: skip
EDITS = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 8), PIECES), min_size=1, max_size=3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def load(path, content):
    path.write_bytes(content)
    return load_model(path)


@seeded
@given(suffix=st.sampled_from([".xml", ".mjz"]), edits=EDITS)
def test_any_slip_in_a_file(folder, suffix, edits):
    content = MODEL.encode() if suffix == ".xml" else zipped({"a.xml": MODEL})
    for place, removed, added in edits:
        place %= len(content)
        content = content[:place] + added + content[place + removed :]
    with contextlib.suppress(mr.InputError):
        assert isinstance(load(folder / f"a{suffix}", content), mujoco.MjSpec)


@seeded
@given(leads_to=st.lists(st.integers(0, 4), min_size=4, max_size=4), is_zipped=st.booleans())
def test_any_chain_of_models_loads_unless_it_is_a_circle(folder, leads_to, is_zipped):
    files = {
        f"{i}.xml": f'<mujoco><asset><model name="m" file="{to}.xml"/></asset></mujoco>'
        for i, to in enumerate(leads_to)
    } | {"4.xml": MODEL}
    at, met = 0, []
    while at < 4 and at not in met:
        met.append(at)
        at = leads_to[at]
    used = {name: files[name] for name in (f"{i}.xml" for i in (*met, at))}
    for name, text in used.items():
        (folder / name).write_text(text, "utf-8")
    main = ("0.mjz", zipped(used)) if is_zipped else ("0.xml", used["0.xml"].encode())
    if at == 4:
        assert isinstance(load(folder / main[0], main[1]), mujoco.MjSpec)
    else:
        with pytest.raises(mr.InputError, match="include each other"):
            load(folder / main[0], main[1])


@pytest.mark.parametrize("declared", ["ISO-8859-1", "ASCII"])
def test_utf_8_is_read_as_such_whatever_it_declares(folder, declared):
    text = f"<?xml version='1.0' encoding='{declared}'?>{MODEL}"
    assert load(folder / "a.xml", text.encode()).bodies[1].name == "fuß"


@pytest.mark.parametrize("encoding", ["GBK", "Shift_JIS", "UTF-32"])
def test_a_declared_multibyte_encoding_is_read(folder, encoding):
    text = f"<?xml version='1.0' encoding='{encoding}'?>{MODEL.replace('fuß', '足')}"
    assert load(folder / "a.xml", text.encode(encoding)).bodies[1].name == "足"


def test_another_encoding_in_an_archive_is_named(folder):
    with pytest.raises(mr.InputError, match=r"a\.mjz: a\.xml is not UTF-8"):
        load(folder / "a.mjz", zipped({"a.xml": MODEL.encode("utf-16")}))


def test_a_byte_order_mark_costs_a_mesh_no_vertex(folder):
    text = '<mujoco><asset><mesh file="m.obj"/></asset></mujoco>'
    (folder / "m.obj").write_text(f"# a comment\n{OBJ}", "utf-8-sig")
    assert load(folder / "a.xml", text.encode()).compile().nmeshvert == 5
    (folder / "m.obj").write_text(OBJ, "utf-8-sig")
    with pytest.raises(mr.InputError, match=r"m\.obj begins with a byte-order mark"):
        load(folder / "a.xml", text.encode())
