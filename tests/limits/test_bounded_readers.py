"""What is within a limit is read as it is, and one step past it is not."""

import gzip
import io
import json
import os
import random
import tomllib

import pytest
import zstandard
from support.live import logs

from heeded.addons.skill_file import parse_front_matter
from heeded.agents import jsonl
from heeded.agents.other.parsing import open_decompressed
from heeded.ingest.exchange.importer import iter_json_requests
from heeded.util import bounded_reads
from heeded.util.bounded_reads import NotRegularFileError, check_folder, check_toml_key_depth, read_bytes, read_stream
from heeded.util.errors import SizeLimitError

PACKERS = {"a.gz": gzip.compress, "a.zst": zstandard.compress}


def test_a_file_is_read_up_to_its_limit_exactly(tmp_path):
    (file := tmp_path / "file").write_bytes(content := random.Random(1).randbytes(2**21))
    assert read_bytes(file, 2**21) == read_stream(io.BytesIO(content), 2**21) == content
    for read in (lambda: read_bytes(file, 2**21 - 1), lambda: read_stream(io.BytesIO(content), 2**21 - 1)):
        with pytest.raises(SizeLimitError, match="which is the limit"):
            read()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(NotRegularFileError):
        read_bytes(tmp_path / "pipe", 2**20)


@pytest.mark.parametrize("name", PACKERS)
def test_any_frames_within_the_limits_unpack_whole(tmp_path, name):
    chance = random.Random(2)
    for _ in range(25):
        frames = [chance.randbytes(chance.choice((0, 1, 50))) * chance.choice((1, 9000)) for _ in range(4)]
        (tmp_path / name).write_bytes(b"".join(map(PACKERS[name], frames)))
        with open_decompressed(str(tmp_path / name)) as file:
            assert file.read() == b"".join(frames)


def test_only_a_file_that_shrank_beyond_the_usual_is_held_to_the_size(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_UNPACKED_BYTES", 2**16)
    lines = b"".join(b"%d\n" % number for number in range(60_000))
    (path := tmp_path / "a.zst").write_bytes(zstandard.compress(lines))
    with open_decompressed(str(path)) as file:
        assert file.read() == lines
    path.write_bytes(zstandard.compress(bytes(len(lines))))
    with open_decompressed(str(path)) as file, pytest.raises(SizeLimitError, match="64 KiB"):
        file.read()


def test_the_lines_before_a_torn_end_are_kept(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(b"a line\n" * 1000)[:-4])
    with open_decompressed(str(path)) as file:
        assert file.readline() == b"a line\n"


@pytest.mark.parametrize("name", PACKERS)
def test_packed_otlp_lines_are_read_from_their_start(tmp_path, name):
    (tmp_path / name).write_bytes(PACKERS[name]((logs([{"a": "b"}]) + b"\n") * 2))
    assert [(line, len(signals)) for line, signals in iter_json_requests(str(tmp_path / name))] == [(1, 1), (2, 1)]


@pytest.mark.parametrize("form", ["{} = 1", "[{}]", "[[ {} ]]", "a = {{ b = 1, {} = 2 }}", "b = 1\r\n\t{} = 1"])
def test_a_key_has_fifty_parts_at_most_however_it_is_written(form):
    chance = random.Random(form)
    for _ in range(10):
        parts = chance.choices(["a", "x-1", '"a.b"', "'c, d'", r'"\""', " e\t", '""'], k=51)
        assert tomllib.loads(check_toml_key_depth(form.format(".".join(parts[:50]))))
        with pytest.raises(ValueError, match="50 parts"):
            check_toml_key_depth(form.format(".".join(parts)))


def test_prose_and_numbers_are_no_keys():
    text = f"say = {json.dumps('Well, it is. ' * 200 + '.' * 200)}\nall = {[0.5] * 200}"
    assert check_toml_key_depth(text) == text


def test_aliases_serve_until_they_multiply():
    assert parse_front_matter("---\nname: &n pdf\nalso: [*n, *n]\n---\n").fields["also"] == ["pdf", "pdf"]
    long_text = parse_front_matter(f"---\nname: pdf\na: &a {'a' * 30_000}\nb: [{'*a,' * 1000}]\n---\n")
    assert "aliases" in long_text.fault and long_text.get_text("name") == "pdf"


def test_a_folder_is_judged_as_it_would_be_copied(tmp_path, monkeypatch):
    (tmp_path / "top/a").mkdir(parents=True)
    for name, target in (("twice", "a"), ("dangling", "gone"), ("a/up", "..")):
        (tmp_path / "top" / name).symlink_to(target)
    check_folder(tmp_path / "top", ("up",))
    check_folder(tmp_path / "top", follow_links=False)
    with pytest.raises(SizeLimitError, match="link back"):
        check_folder(tmp_path / "top")
    monkeypatch.setattr(bounded_reads, "MAX_FOLDER_FILES", 3)
    with pytest.raises(SizeLimitError, match="over 3 files"):
        check_folder(tmp_path / "top", follow_links=False)
