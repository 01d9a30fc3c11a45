import json

import numpy as np
import pytest
import soundfile
from random_models import babble, random_bundle, saved, speaking_bundle

from helpers import noise, prepare, stapes
from stapes.audio.reading import Clip, read_audio, read_clip, resample
from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.errors import StapesError
from stapes.io.files import read_json_lines
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.scoring.signals import log_mel, si_sdr
from stapes.synthesis.script import as_text, script_of

VOICED = "vocab.voices=speaker model.voice_width=4"
NARROW = "model.width=4 model.flows=1"
BRIEF = "--set=decode.max_ratio=1"


@pytest.fixture(scope="module")
def synthesiser(tmp_path_factory):
    bundle = speaking_bundle("tacotron2", VOICED, ["anna", "ben"])
    bundle.model.decoder.gate.bias.fill_(-9)
    return saved(bundle, tmp_path_factory.mktemp("tacotron") / "model")


def test_text_is_spoken_through_griffin_lim_or_a_vocoder(synthesiser, tmp_path, capsys):
    vocoder = saved(speaking_bundle("waveglow", NARROW), tmp_path / "vocoder")
    (tmp_path / "text").write_text("Hi!\n\nNo. 2\n")
    command = "synthesize", "--model", synthesiser, "--speaker=ben", BRIEF
    command += "--sentence-pause=0", "--paragraph-pause=0"
    # This model never ends by itself, which gives a known length, and the status of a cut.
    assert stapes(*command, "Hi! No. 2", "--out", tmp_path / "a.wav", "--json") == 1
    printed = capsys.readouterr()
    assert "did not end by itself" in printed.err and json.loads(printed.out)["cut_off"]
    assert (
        stapes(
            *command,
            "--file",
            tmp_path / "text",
            "--out",
            tmp_path / "b.flac",
            "--vocoder",
            vocoder,
        )
        == 1
    )
    (plain, rate), (vocoded, _) = (read_audio(tmp_path / name) for name in ("a.wav", "b.flac"))
    assert rate == 16000 and len(plain) == len(vocoded) == (4 + 12) * 256  # "hi", "number two"
    assert np.abs(plain - vocoded).mean() > 0.01


def test_a_model_with_one_voice_can_choose_among_its_vocoders(tmp_path):
    vocoder = saved(speaking_bundle("waveglow", f"{NARROW} {VOICED}", "ab"), tmp_path / "vocoder")
    bundle = speaking_bundle("tacotron2")
    first, second = (bundle.synthesize("hi", voice, vocoder=vocoder, max_ratio=1) for voice in "ab")
    assert (first != second).any()


def test_long_text_is_split_into_sentences_that_the_model_can_say():
    blueprint = speaking_bundle("tacotron2").blueprint
    text = "Dr. Who\u2019s here? Yes \u2014 at 5, and then (once more) at half past six."
    script = script_of(text, blueprint.recipe.prepare.text, blueprint.vocabulary, 20, "")
    pieces = [piece for sentence in script[0] for piece in sentence]
    spoken = [blueprint.vocabulary.decode(piece.tokens) for piece in pieces]
    assert spoken == ["doctor who's here", "yes at five,", "and then once more", "at half past six"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["", "--voice=ben"], "the text: has nothing to say"),
        ([" ?! ,", "--voice=ben"], "has nothing to say"),
        (["a naïve 好", "--voice=ben"], "never seen the characters 好, in '好'"),
        (["hi", "--voice=ana"], "no speaker 'ana'. Did you mean 'anna'?"),
        ([__file__, "--voice=ben"], "To read it out, give it as --file"),
        (["hi"], "has 2 speakers. Name one: anna, ben."),
        (
            ["hi", "--voice=ben", "--set=decode.sigma=1"],
            "decode.sigma does nothing with Griffin-Lim",
        ),
        (["hi", "--voice=ben", "--out=a.txt"], "End its name with .wav"),
        (["hi", "--voice=ben", "--each-line"], "With --each-line, name a folder"),
        (["hi", "--voice=ben", "--out=-", "--json"], "name a file or a folder"),
        (["hi", "--voice=ben", "--sentence-pause=300"], "Give it in seconds"),
        (["hi", "--voice=ben", "--speed=0"], "speed cannot be 0"),
    ],
)
def test_what_cannot_be_spoken_is_explained(synthesiser, tmp_path, capsys, arguments, message):
    assert (
        stapes("synthesize", "--model", synthesiser, "--out", tmp_path / "a.wav", *arguments) == 1
    )
    assert message in capsys.readouterr().err and not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("features.log_base=10", "features.log_base is 10 there and e here"),
        ("features.high_hz=7600", "features.high_hz is 7600.0 there and 8000.0 here"),
        ("features.low_hz=80", "features.low_hz is 80.0 there and 0.0 here"),
    ],
)
def test_a_vocoder_of_other_mels_is_refused_by_the_field(
    synthesiser, tmp_path, capsys, setting, message
):
    vocoder = saved(speaking_bundle("waveglow", f"{NARROW} {setting}"), tmp_path / "vocoder")
    command = "synthesize", "--model", synthesiser, "hi", "--voice=ben", "--vocoder", vocoder
    assert stapes(*command, "--out", tmp_path / "a.wav") == 1
    assert message in capsys.readouterr().err
    with pytest.raises(StapesError, match=message):  # before anything is trained
        Experiment(
            Params(overrides=parse_overrides([f"decode.vocoder={vocoder}"], "")), "tacotron2"
        )


def test_a_recipe_may_name_its_vocoder_and_its_judge(tmp_path):
    named = parse_overrides(["decode.vocoder=waveglow decode.recogniser=rnnt features.bins=40"], "")
    others = Experiment(Params(out=tmp_path, overrides=named), "tacotron2").others_for("decode")
    assert {other.name: other.recipe.features.bins for other in others} == {
        "waveglow": 40,
        "rnnt": 80,
    }


def test_denoising_takes_folders_and_goes_on_past_a_bad_file(tmp_path, capsys):
    bundle = speaking_bundle("denoiser", "model.width=8")
    model, audio = saved(bundle, tmp_path / "model"), babble(9000).numpy()
    (tmp_path / "in/deep").mkdir(parents=True)
    soundfile.write(tmp_path / "in/deep/b.flac", np.stack([audio, audio], 1), 16000)
    soundfile.write(tmp_path / "in/c.wav", audio, 8000)
    (tmp_path / "in/a.wav").write_text("no audio")
    assert stapes("denoise", "--model", model, tmp_path / "in", "--out", tmp_path / "out") == 1
    assert "a.wav: cannot be read as audio" in capsys.readouterr().err
    assert np.abs(read_audio(tmp_path / "out/deep/b.wav")[0] - bundle.denoise(audio)).max() < 1e-3
    assert len(read_audio(tmp_path / "out/c.wav")[0]) == 9000
    for _ in range(2):  # the first run's results are not the second's input
        assert (
            stapes(
                "denoise", "--model", model, tmp_path / "in/deep", "--out", tmp_path / "in/deep/v.2"
            )
            == 0
        )
    assert [file.name for file in tmp_path.glob("in/deep/v.2/*")] == ["b.wav"]
    for arguments, message in (
        ([tmp_path / "in", "--out", tmp_path / "in"], "would be overwritten"),
        ([tmp_path / "in", "--out", tmp_path / "one.wav"], "Name a folder"),
        (
            [tmp_path / "in/c.wav", tmp_path / "out/c.wav", "--out", tmp_path],
            "would both be called c.wav",
        ),
    ):
        assert stapes("denoise", "--model", model, *arguments) == 1
        assert message in capsys.readouterr().err


def test_speech_that_ends_by_itself_succeeds_and_other_speech_is_flagged(tmp_path, capsys):
    bundle = speaking_bundle("tacotron2")
    bundle.model.decoder.gate.bias.fill_(9)
    command = "synthesize", "--model", saved(bundle, tmp_path / "model"), "hi", "--json"
    for _ in range(2):  # its own result is replaced
        assert stapes(*command, "--out", tmp_path / "a.wav") == 0
        assert json.loads(capsys.readouterr().out)["cut_off"] is False
    assert not bundle.synthesize("hi").cut_off
    bundle.model.decoder.gate.bias.fill_(-9)
    assert bundle.synthesize("hi", max_ratio=1).cut_off


@pytest.mark.parametrize("spelling", ["aloud", "english"])  # the second is what 0.1 trained with
@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("\u20135", "minus five"),
        ("1/2 cup", "one half cup"),
        ("10-20 tablets", "ten to twenty tablets"),
        ("$5M", "five million dollars"),
        ("1 000 000", "one million"),
        ("Call 2125550147", "call two one two five five five zero one four seven"),
        ("Main St. Then", "main street\nthen"),
        ("café, Straße", "cafe, strasse"),
        ("\ufb01rst", "first"),
        ("> Be\n85. See [Smith]\n>\n> ~~so~~", "be eighty five\nsee smith\n\nso"),
        ("1. eggs\n2. milk", "one eggs\n\ntwo milk"),
        ("20°C", "twenty degrees celsius"),
        ("# Heading\nSee [this](a.md)\n- `one`\n- **two**", "heading\n\nsee this\n\none\n\ntwo"),
    ],
)
def test_text_is_spoken_as_a_person_reads_it(spelling, written, spoken):
    blueprint = speaking_bundle("tacotron2", f"prepare.text.spell_out={spelling}").blueprint
    script = script_of(written, blueprint.recipe.prepare.text, blueprint.vocabulary, 99, "")
    assert as_text(script) == spoken


@pytest.fixture(scope="module")
def terse(tmp_path_factory):
    """A model that ends every piece after one step."""
    bundle = speaking_bundle("tacotron2", "prepare.text.language=nl")
    bundle.model.decoder.gate.bias.fill_(9)
    return saved(bundle, tmp_path_factory.mktemp("terse") / "model")


def test_what_will_be_spoken_is_printed_in_the_models_language(terse, capsys):
    assert stapes("synthesize", "--model", terse, "Het is 21 °C. Ja", "--print-text") == 0
    assert capsys.readouterr().out == "het is eenentwintig graden celsius\nja\n"
    assert stapes("synthesize", "--model", terse, "Neem 1/2", "--print-text") == 1
    assert "never seen the characters 1 2" in capsys.readouterr().err


def test_sentences_and_paragraphs_are_set_apart_by_pauses(terse):
    bundle = Bundle.load(terse)
    a, b, c = (bundle.synthesize(word) for word in "abc")
    speech = bundle.synthesize("a! B\n\nc", sentence_pause=0.1, paragraph_pause=0.5)
    assert (speech == np.concatenate([a, np.zeros(1600), b, np.zeros(8000), c])).all()


def test_speed_changes_the_length_and_keeps_the_spectrum(synthesiser):
    bundle = Bundle.load(synthesiser)
    usual, fast = (bundle.synthesize("hello", "ben", max_ratio=8, speed=s) for s in (1, 2))
    assert len(fast) == len(usual) / 2
    spectra = [log_mel(audio, 16000, 50, 12.5, 40).mean(0) for audio in (usual, fast, usual[::2])]
    assert np.abs(spectra[1] - spectra[0]).mean() < np.abs(spectra[2] - spectra[0]).mean() / 2


def test_each_line_gets_a_file_with_its_number(terse, tmp_path, capsys):
    (lines := tmp_path / "lines.txt").write_text("\ufeffja\r\n---\r\nnee! Ja\r\n")
    command = "synthesize", "--model", terse, "--file", lines, "--each-line", "--out"
    assert stapes(*command, tmp_path / "out") == 0
    lengths = {file.name: len(read_audio(file)[0]) for file in (tmp_path / "out").iterdir()}
    assert lengths == {"0001.wav": lengths["0001.wav"], "0003.wav": 2 * lengths["0001.wav"] + 3200}
    lines.write_text("ja\n好\n")
    assert stapes(*command, tmp_path / "none") == 1
    assert "lines.txt:2: this model" in capsys.readouterr().err and not (tmp_path / "none").exists()


def test_speech_goes_to_standard_output(terse, tmp_path, capfdbinary):
    assert stapes("synthesize", "--model", terse, "ja", "--out", tmp_path / "a.wav") == 0
    assert stapes("synthesize", "--model", terse, "ja", "--out", "-") == 0
    assert capfdbinary.readouterr().out == (tmp_path / "a.wav").read_bytes()


@pytest.fixture(scope="module")
def denoiser(tmp_path_factory):
    return saved(speaking_bundle("denoiser", "model.width=8"), tmp_path_factory.mktemp("denoiser"))


@pytest.mark.parametrize(
    ("rate", "coding", "peak"), [(48000, "PCM_24", 0.5), (44100, "FLOAT", 3), (8000, "ULAW", 0.5)]
)
def test_denoising_keeps_the_rate_channels_length_and_format(
    denoiser, tmp_path, capsys, rate, coding, peak
):
    speech = resample(np.stack([babble(9001).numpy(), noise("right", 9001)], 1), 16000, rate)
    soundfile.write(noisy := tmp_path / "a.wav", speech * peak / np.abs(speech).max(), rate, coding)
    assert stapes("denoise", "--model", denoiser, noisy, "--out", f"{tmp_path}/v1.0/") == 0
    assert ("nothing above 8000 Hz" in capsys.readouterr().err) == (rate > 16000)
    clean = tmp_path / "v1.0/a.wav"
    before, after = soundfile.info(noisy), soundfile.info(clean)
    for field in ("samplerate", "channels", "frames", "subtype"):
        assert getattr(after, field) == getattr(before, field)
    for channel in range(2):
        given, made = (read_clip(Clip(file, channel=channel))[0] for file in (noisy, clean))
        alone = resample(Bundle.load(denoiser).denoise(resample(given, rate, 16000)), 16000, rate)
        count = min(len(made), len(alone))
        assert np.abs(made[:count] - alone[:count]).max() < (0.02 if coding == "ULAW" else 1e-4)
    assert (np.abs(soundfile.read(clean)[0]).max() > 1) == (peak > 1)


def test_a_limit_keeps_that_share_of_what_was_removed_and_folders_are_scored(
    denoiser, tmp_path, capsys
):
    (tmp_path / "noisy/calls").mkdir(parents=True)
    given = 0.1 * np.stack([noise(side, 200_000) for side in "lr"], 1)
    soundfile.write(tmp_path / "noisy/calls/a.wav", given, 44100, "FLOAT")
    made = {}
    for limit in ("inf", "20", "0"):
        command = "denoise", "--model", denoiser, tmp_path / "noisy", f"--max-attenuation={limit}"
        assert stapes(*command, "--out", tmp_path / limit) == 0
        made[limit] = soundfile.read(tmp_path / limit / "calls/a.wav")[0]
    removed = given - made["inf"]
    assert removed.std() > 0.5 * given.std()
    np.testing.assert_allclose(made["20"], made["inf"] + 0.1 * removed, atol=1e-6)
    np.testing.assert_allclose(made["0"], given, atol=1e-6)

    command = "score", "--ref", tmp_path / "noisy", "--hyp", tmp_path / "20"
    assert stapes(*command) == 1 and "--metric" in capsys.readouterr().err
    assert stapes(*command, "--metric=si_sdr", "--json") == 0
    expected = si_sdr(given.mean(1), made["20"].mean(1))
    assert json.loads(capsys.readouterr().out)["si_sdr"] == pytest.approx(expected, abs=0.01)
    (tmp_path / "20/calls/a.wav").rename(tmp_path / "20/b.wav")
    assert stapes(*command, "--metric=si_sdr") == 1 and "calls/a" in capsys.readouterr().err


def test_peaks_that_the_format_cannot_hold_are_turned_down_not_clipped(denoiser, tmp_path, capsys):
    soundfile.write(noisy := tmp_path / "a.wav", 9 * noise("loud"), 16000, "FLOAT")
    assert (
        stapes("denoise", "--model", denoiser, noisy, "--out", tmp_path / "a.flac", "--json") == 0
    )
    gain = json.loads(capsys.readouterr().out)["gain"]
    expected = Bundle.load(denoiser).denoise(9 * noise("loud"))
    assert gain == pytest.approx(1 / np.abs(expected).max()) and gain < 1
    np.testing.assert_allclose(read_audio(tmp_path / "a.flac")[0], gain * expected, atol=1e-5)


def test_a_truncated_recording_is_denoised_and_flagged(denoiser, tmp_path, capsys):
    soundfile.write(noisy := tmp_path / "a.wav", noise("a"), 16000)
    noisy.write_bytes(noisy.read_bytes()[: 44 + 2 * 8000])
    assert stapes("denoise", "--model", denoiser, noisy, "--out", tmp_path / "b.wav", "--json") == 1
    written = json.loads(capsys.readouterr().out)
    assert written["truncated"] and written["duration"] == 0.5


def test_no_recording_is_replaced_unasked(denoiser, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("noisy/new.wav", "noisy/talk.wav", "clean/talk.wav", "talk.mp3", "talk.wav"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(name, noise(name, 2000), 16000)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    for command, message in (
        (["denoise", "noisy", "--out=clean"], "give --overwrite"),
        (["denoise", "talk.mp3", "--out=."], "give --overwrite"),
        (["convert", "talk.mp3", "--out=talk.wav"], "give --overwrite"),
        (["synthesize", "hi", "--out=talk.wav"], "give --overwrite"),
        (["synthesize", "hi", "--out=new.wav/"], "is a folder"),
        (["denoise", "talk.wav", "--out=clean/../talk.wav", "--overwrite"], "is an input"),
    ):
        assert stapes(*command, "--model", denoiser) == 1
        assert message in capsys.readouterr().err
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before
    assert stapes("denoise", "noisy", "--out=clean", "--overwrite", "--model", denoiser) == 0
    assert (tmp_path / "clean/talk.wav").read_bytes() != before[tmp_path / "clean/talk.wav"]


def test_convert_says_a_long_recording_in_parts(synthesiser, tmp_path, capsys):
    bundle = speaking_bundle("autoencoder_adversarial", "", ["anna", "ben"])
    bundle.model.decoder.gate.bias.fill_(-9)
    soundfile.write(tmp_path / "a.wav", babble(40000), 16000)
    rest = tmp_path / "a.wav", "--out", tmp_path / "b.wav", "--voice=anna", BRIEF
    assert stapes("convert", "--model", saved(bundle, tmp_path / "model"), *rest) == 1
    assert "was cut off" in capsys.readouterr().err
    assert (
        len(
            list(
                bundle.conversion(
                    [babble(40000).numpy()], "anna", bundle.for_inference(max_ratio=1)
                )
            )
        )
        >= 4
    )
    assert len(read_audio(tmp_path / "b.wav")[0]) == pytest.approx(40000, rel=0.2)
    assert stapes("convert", "--model", synthesiser, *rest) == 1
    assert "Name an autoencoder or a vocoder" in capsys.readouterr().err


def test_decoding_in_shards_with_recorded_noise_and_a_judge(prepared, tmp_path):
    model = saved(speaking_bundle("denoiser", "model.width=8"), tmp_path / "model")
    judge = saved(random_bundle("rnnt"), tmp_path / "judge")
    (tmp_path / "hum").mkdir()
    soundfile.write(tmp_path / "hum/a.wav", np.sin(np.arange(16000) * np.pi / 80) / 2, 16000)
    command = "decode", "--model", model, "--data", prepared.data, "--splits=test", "--set"
    settings = f"decode.noise={tmp_path}/hum decode.snr_db=[6,6] decode.recogniser={judge}"
    assert (
        stapes(*command, f"{settings} decode.also.loud=snr_db=[0,0]", "--out", tmp_path / "whole")
        == 0
    )
    assert [*tmp_path.glob("whole/decoded/test-loud/*.wav")]
    assert stapes(*command, settings, "--out", tmp_path / "whole") == 0
    assert not [*tmp_path.glob("whole/decoded/test-loud/*")]
    for part in ("--shard=2/2", "--shard=1/2", "--gather=2"):
        assert stapes(*command, settings, "--out", tmp_path / "parts", part) == 0
    rows = read_json_lines(tmp_path / "whole/test.hyp")
    assert rows == read_json_lines(tmp_path / "parts/test.hyp") and any(
        row["heard"] for row in rows
    )
    clean = read_audio(read_json_lines(prepared.data / "test.jsonl")[0]["audio"])[0]
    added = read_audio(tmp_path / "parts" / rows[0]["input"])[0] - clean
    assert 20 * np.log10(clean.std() / added.std()) == pytest.approx(6, abs=0.1)
    assert np.abs(np.fft.rfft(added, 16000)).argmax() == 100


def test_bare_audio_is_a_corpus_and_every_speaker_can_stay_in_training(tmp_path):
    for number in range(40):
        (folder := tmp_path / "audio" / f"s{number % 8}").mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{number}.wav", noise(number, 1600), 16000)
    for hold_out, speakers in (("speakers", 6), ("utterances", 8)):
        settings = f"prepare.untranscribed=true prepare.hold_out={hold_out}"
        splits, rejected = prepare(tmp_path / "audio", tmp_path / "data", settings)
        assert not rejected and len({u.speaker for u in splits["train"]}) == speakers
