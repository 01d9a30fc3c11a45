"""A corpus format from a project's own stapes_plugins.py."""

import shutil
import sys

import pytest
import soundfile
from projects import Project

from helpers import by_id, noise, prepare, run, stapes, write_kaldi
from stapes.corpus.catalog import find_source
from stapes.corpus.config import PrepareSettings
from stapes.io.files import read_json_lines

PLUGIN = """\
from functools import partial

from stapes.corpus.formats import CorpusFormat, Entry, Rejection, numbered_lines


def find_sets(path, settings):
    files = [path] if path.is_file() else sorted(path.glob("*"))
    return {file.stem: partial(read, file) for file in files if file.suffix == ".calls"}


def read(file):
    for where, line in numbered_lines(file):
        match line.split("|"):
            case [audio, speaker, text]:
                yield Entry("", audio, text, speaker, where)
            case _:
                yield Rejection("", "write it as audio|speaker|text.", where)


CORPUS_FORMATS = {"calls": CorpusFormat("NAME.calls, of audio|speaker|text", find_sets)}
"""
ENTRY = 'Entry("", audio, text, speaker, where)'
SETTINGS = PrepareSettings()


def write_calls(listing, names):
    (listing.parent / "sound").mkdir(parents=True, exist_ok=True)
    for name in names:
        soundfile.write(listing.parent / f"sound/{name}.wav", noise(name, 4000), 16000)
    listing.write_text("".join(f"sound/{n}.wav|by_{n}|this is {n}\n" for n in names))


def append(file, text):
    file.write_text(file.read_text() + text)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes the project's plugin, with one piece of its code replaced."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def install(old="", new=""):
        assert old in PLUGIN
        (tmp_path / "stapes_plugins.py").write_text(PLUGIN.replace(old, new))
        sys.modules.pop("stapes_plugins", None)

    yield install
    sys.modules.pop("stapes_plugins", None)


@pytest.fixture
def corpus(tmp_path, install):
    install()
    for split, names in {"train": "abcd", "dev": "ef", "test": "gh"}.items():
        write_calls(tmp_path / f"corpus/{split}.calls", names)
    return tmp_path / "corpus"


@pytest.fixture
def refusal(corpus, tmp_path, capsys):
    def refusal(settings=""):
        assert stapes("prepare", "--source", corpus, "--out", "refused", "--set", settings) == 1
        return capsys.readouterr().err

    return refusal


def digests(corpus):
    """What decides whether `prepare` runs again, and what decides whether training does."""
    source = find_source(str(corpus))
    reading = source.reading(SETTINGS)
    return source.fingerprint(SETTINGS), source.content_digest(reading, SETTINGS, jobs=1)


def test_its_rows_get_the_usual_checks_and_accounting(corpus, tmp_path, capsys):
    append(corpus / "train.calls", "garbled\nsound/lost.wav|x|lost\nsound/twin.wav|x|twin\n")
    shutil.copy(corpus / "sound/g.wav", corpus / "sound/twin.wav")
    soundfile.write(corpus / "sound/stray.wav", noise("stray"), 16000)
    splits, rejected = prepare(corpus, tmp_path / "out")
    assert {s: "".join(u.id for u in rows) for s, rows in splits.items()} == {
        "train": "abcd",
        "dev": "ef",
        "test": "gh",
    }
    first = splits["train"][0]
    assert (first.audio, first.speaker) == (str(corpus / "sound/a.wav"), "by_a")
    assert [(row["where"], row["kind"]) for row in rejected] == [
        (f"{corpus}/train.calls:5", "fault"),
        (f"{corpus}/train.calls:6", "fault"),
        (f"{corpus}/train.calls:7", "held_out"),
    ]
    unread = read_json_lines(tmp_path / "out/unread.jsonl")
    assert [row["where"] for row in unread] == [str(corpus / "sound/stray.wav")]
    assert "read by the corpus format 'calls'" in capsys.readouterr().err


def test_it_reads_a_single_file_and_a_subfolder_beside_a_built_in_format(corpus, tmp_path):
    assert by_id(prepare(corpus / "train.calls", tmp_path / "file")[0]).keys() == set("abcd")
    write_calls(tmp_path / "mixed/train/all.calls", "abcd")
    write_kaldi(tmp_path / "mixed/test", [("k", "k", "from kaldi", noise("k"))])
    splits, _ = prepare(tmp_path / "mixed", tmp_path / "out")
    assert [u.id for u in splits["test"]] == ["k"] and len(by_id(splits)) == 5


def test_audio_is_found_from_the_source_if_a_rows_place_is_no_file(corpus, install, tmp_path):
    install(ENTRY, 'Entry("", audio, text, speaker, f"record {speaker}")')
    assert len(by_id(prepare(corpus, tmp_path / "out")[0])) == 8


def test_numpys_numbers_serve_as_times(corpus, install, tmp_path):
    numbers = "np.float32(0.125), np.float64(0.25), channel=np.int64(0)"
    install(f"yield {ENTRY}", f"import numpy as np; yield {ENTRY[:-1]}, {numbers})")
    utterance = by_id(prepare(corpus, tmp_path / "out")[0])["a"]
    assert (utterance.start, utterance.duration, utterance.channel) == (0.125, 0.125, 0)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("start=-1", "its start is '-1.0'"),
        ("end=float('nan')", "its end is 'nan'"),
        ("channel=-1", "its channel is -1"),
        ("member=(1,)", "Give an offset and a size"),
        ("accent='\\udce9'", "not UTF-8"),
        ("split='spare'", "its split is 'spare'"),
        ("piped=True", "prepare.allow_pipes"),
    ],
)
def test_a_bad_value_rejects_only_its_row(corpus, install, tmp_path, change, reason):
    install(ENTRY, f"{ENTRY[:-1]}, {change}) if speaker == 'by_a' else {ENTRY}")
    _, [rejection] = prepare(corpus, tmp_path / "out")
    assert reason in rejection["reason"] and rejection["where"].endswith("train.calls:1")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (ENTRY, "int(text)", "stapes_plugins.py:15 with ValueError"),
        (ENTRY, "__import__('json').loads(text)", "stapes_plugins.py:15 with JSONDecodeError"),
        ("path.is_file()", "path.is_fiel()", "stapes_plugins.py:7 with AttributeError"),
        ("(path, settings)", "(path)", "failed with TypeError"),
        ("numbered_lines(file)", "numbered_lines(file / 'no')", "Check the path"),
        ("partial(read, file)", "read(file)", "Return a function for each set"),
        (f"yield {ENTRY}", "yield audio, text", "Yield an Entry"),
        ("yield ", "", "its reader returned None"),
        ('"", audio, text', '"", file.parent / audio, text', "dev.calls:1 has audio=PosixPath("),
        ("speaker, where)", "speaker, where, '1.5')", "start='1.5'. Make it a number"),
        ("speaker, where)", "speaker, '')", "Fill in its `where`"),
        (ENTRY, "Rejection('', '', where)", "Fill in its `reason`"),
        (ENTRY, "Entry('', '', text, '', 'somewhere')", "no id, audio or line number"),
    ],
)
def test_a_faulty_plugin_is_named(install, refusal, old, new, message):
    install(old, new)
    for settings in ("", "prepare.train=[dev]"):
        error = refusal(settings)
        assert "corpus format 'calls'" in error and message in error


def test_what_is_no_format_is_refused(install, refusal):
    install('CorpusFormat("NAME.calls, of audio|speaker|text", find_sets)', "find_sets")
    assert "It must be a stapes.corpus.formats.CorpusFormat" in refusal()


def test_it_is_offered_for_a_source_that_nothing_reads(corpus, refusal):
    for listing in corpus.glob("*.calls"):
        listing.unlink()
    assert "calls: NAME.calls, of audio|speaker|text" in refusal()


def test_two_plugins_that_claim_a_source_need_a_choice(corpus, refusal, tmp_path):
    append(tmp_path / "stapes_plugins.py", "CORPUS_FORMATS['again'] = CORPUS_FORMATS['calls']\n")
    for settings in ("", "prepare.train=[train]"):
        error = refusal(settings)
        assert "'calls' and as 'again'" in error and "prepare.prefer_formats=[calls]" in error
    assert "Did you mean 'again'" in refusal("prepare.prefer_formats=[agian]")
    assert len(by_id(prepare(corpus, tmp_path / "out", "prepare.prefer_formats=[again]")[0])) == 8


def test_a_plugin_and_a_built_in_format_need_a_choice(corpus, refusal, tmp_path):
    rows = "".join(f"sound/{name}.wav,words of {name}\n" for name in "abc")
    (corpus / "all.csv").write_text(f"audio,text\n{rows}")
    assert "'calls' and as 'manifest'" in refusal()
    for name, count in (("calls", 8), ("manifest", 3)):
        splits, _ = prepare(corpus, tmp_path / name, f"prepare.prefer_formats=[{name}]")
        assert len(by_id(splits)) == count
    assert "all.csv" in (tmp_path / "calls/unread.jsonl").read_text()


def test_a_table_that_no_built_in_format_can_read_needs_no_choice(corpus, install, tmp_path):
    install('== ".calls"', '== ".csv"')
    for listing in list(corpus.glob("*.calls")):
        listing.rename(listing.with_suffix(".csv"))
    assert len(by_id(prepare(corpus, tmp_path / "out")[0])) == 8


def test_the_digests_follow_the_listing_the_audio_and_the_code(corpus, install):
    seen = [digests(corpus)]
    assert digests(corpus) == seen[0]
    append(corpus / "train.calls", "\n")
    seen.append(digests(corpus))
    soundfile.write(corpus / "sound/a.wav", noise("another", 5000), 16000)
    seen.append(digests(corpus))
    install("audio, text, speaker", "audio, text.upper(), speaker")
    seen.append(digests(corpus))
    assert all(len(set(column)) == 4 for column in zip(*seen, strict=True))


def test_an_edit_that_changes_no_row_and_a_move_keep_the_trained_run(corpus, install, tmp_path):
    absolute = 'Entry("", str(file.parent / audio), text, speaker, where)'
    install(ENTRY, absolute)
    fingerprint, content = digests(corpus)
    install(ENTRY, f"{absolute}  # a comment")
    assert digests(corpus) == (fingerprint, content)
    install(ENTRY, absolute.replace("str(", "format("))
    assert digests(corpus)[0] != fingerprint and digests(corpus)[1] == content
    assert digests(corpus.rename(tmp_path / "moved"))[1] == content


def test_a_file_that_the_plugin_does_not_report_counts_through_its_rows(corpus, install, tmp_path):
    install("text, speaker, where", "text, file.with_name('who').read_text(), where")
    (corpus / "who").write_text("ann")
    before = digests(corpus)
    (corpus / "who").write_text("bob")
    assert set(digests(corpus)).isdisjoint(before)


def test_a_plugin_leaves_the_digests_of_other_formats_alone(install, tmp_path):
    kaldi = write_kaldi(tmp_path / "kaldi", [(n, n, "some words", noise(n)) for n in "abc"])
    before = digests(kaldi)
    install()
    assert digests(kaldi) == before


def test_planning_with_it_imports_no_torch(corpus, tmp_path):
    code = "import sys; from stapes.pipeline.experiment import Experiment, Params; "
    code += "from stapes.pipeline.freshness import sources_of; "
    code += "planned = Experiment(Params(corpus='corpus'), 'rnnt'); "
    code += "sources_of(planned.jobs['prepare'], planned.recipe); "
    code += "print({'stapes_plugins', 'torch'} & sys.modules.keys())"
    assert run(sys.executable, "-c", code, cwd=tmp_path).stdout.endswith("{'stapes_plugins'}\n")


@pytest.mark.slow
@pytest.mark.usefixtures("preloaded")
@pytest.mark.parametrize("engine", ["snakemake", "dvc"])
def test_an_engine_prepares_again_after_each_edit(tmp_path, engine):
    project = Project.create(tmp_path)
    shutil.rmtree(project.corpus)
    write_calls(listing := project.corpus / "all.calls", "abcdef")
    (plugin := project.folder / "stapes_plugins.py").write_text(PLUGIN)

    def prepares():
        if engine == "dvc":
            return project.dvc("repro", "prepare") == {"prepare"}
        return project.snakemake("--until", "prepare") == {"prepare"}

    assert prepares()
    assert not prepares()
    listing.write_text(listing.read_text().replace("this is a", "that was a"))
    assert prepares()
    soundfile.write(project.corpus / "sound/a.wav", noise("another", 5000), 16000)
    assert prepares()
    append(plugin, "EDITED = True\n")
    assert prepares()
