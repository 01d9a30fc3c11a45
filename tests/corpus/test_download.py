import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import soundfile

from helpers import noise, stapes
from stapes.corpus import catalog
from stapes.corpus.config import SPLITS
from stapes.corpus.download import Archive, fetch
from stapes.corpus.manifest import read_split
from stapes.errors import StapesError


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((self.path, start))
        if self.path not in self.server.files:
            return self.send_error(404)
        body = self.server.files[self.path][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        return self.wfile.write(body[: self.server.hang_up_after])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.requests, server.hang_up_after = {}, [], None
    server.url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("STAPES_MIRROR", server.url)
    monkeypatch.setenv("STAPES_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def packed(files, link=None):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        if link:
            member = tarfile.TarInfo("corpus/link")
            member.type, member.linkname = tarfile.SYMTYPE, link
            tar.addfile(member)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def sound(container, speaker="any"):
    buffer = io.BytesIO()
    soundfile.write(buffer, noise(speaker, 8000), 16000, format=container)
    return buffer.getvalue()


def test_an4_is_downloaded_once_and_read_as_sphere(server, tmp_path):
    files = {}
    for split, speakers in (("train", "abc"), ("test", "d")):
        files[f"an4/etc/an4_{split}.fileids"] = "".join(
            f"x/{s}/an1-{s}\n" for s in speakers
        ).encode()
        lines = "".join(f"<s> YES </s> (an1-{s})\n" for s in speakers)
        files[f"an4/etc/an4_{split}.transcription"] = lines.encode()
        files |= {f"an4/wav/x/{s}/an1-{s}.sph": sound("NIST", s) for s in speakers}
    server.files["/an4_sphere.tar.gz"] = packed(files)
    for _ in range(2):
        assert stapes("prepare", "--source", "an4", "--out", tmp_path / "out") == 0
    assert [(u.id, u.text) for u in read_split(tmp_path / "out", "test")] == [("an1-d", "YES")]
    assert len(server.requests) == 1


def test_librispeech_subsets_come_from_an_archive_each(server, tmp_path, monkeypatch):
    archives = []
    for speaker, real in enumerate(catalog.DOWNLOADS["librispeech-5"]):
        stem = f"{real.root}/{speaker}/1/{speaker}-1"
        text = f"{speaker}-1-0 HELLO\n".encode()
        body = packed({f"{stem}.trans.txt": text, f"{stem}-0.flac": sound("FLAC", speaker)})
        server.files[f"/{real.name}"] = body
        archives.append(Archive(real.url, real.root, hashlib.md5(body).hexdigest()))
    monkeypatch.setitem(catalog.DOWNLOADS, "librispeech-5", archives)
    assert stapes("prepare", "--source", "librispeech-5", "--out", tmp_path / "out") == 0
    assert [read_split(tmp_path / "out", split)[0].speaker for split in SPLITS] == ["0", "1", "2"]


def test_a_broken_download_continues_where_it_stopped(server):
    server.files["/c.tar.gz"] = packed({"corpus/a": sound("WAV")})
    archive = Archive(f"{server.url}/c.tar.gz", "corpus")
    server.hang_up_after = 1000
    with pytest.raises(StapesError, match="Run again"):
        fetch(archive)
    server.hang_up_after = None
    assert (fetch(archive) / "a").read_bytes() == sound("WAV")
    assert server.requests[-1] == ("/c.tar.gz", 999)


@pytest.mark.parametrize(
    ("make", "md5", "message"),
    [
        (lambda outside: packed({"corpus/../../../outside": b"x"}), None, "not safe"),
        (lambda outside: packed({str(outside): b"x"}), None, "not safe"),
        (lambda outside: packed({"corpus/link": b"x"}, link=str(outside)), None, "not safe"),
        (lambda outside: packed({"corpus/zeros": bytes(1 << 22)}), None, "not safe"),
        (lambda outside: packed({"corpus/a": sound("WAV")})[:5000], None, "not a whole"),
        (lambda outside: packed({"corpus/a": b"x"}), "0" * 32, "MD5"),
        (lambda outside: None, None, "404"),
    ],
)
def test_a_bad_archive_unpacks_nothing(server, tmp_path, make, md5, message):
    if body := make(tmp_path / "outside"):
        server.files["/c.tar.gz"] = body
    with pytest.raises(StapesError, match=message):
        fetch(Archive(f"{server.url}/c.tar.gz", "corpus", md5))
    assert not (tmp_path / "outside").exists()
    assert not any(path.is_dir() for path in (tmp_path / "cache").iterdir())
