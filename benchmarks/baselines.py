"""python -m benchmarks.baselines DATA RESULTS [SPLIT] [EVERY]: generated audio beside baselines.

RESULTS is the experiment folder of a TTS model, a vocoder or a denoiser, and DATA its prepared
English corpus. A published recogniser transcribes one in EVERY utterances of the split, as the
model made them and as each baseline does. TTS needs the program `espeak-ng`.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import noisereduce
import numpy as np
import soundfile

import stapes
from stapes.audio.reading import Samples, read_audio, read_clip, resample
from stapes.io.files import write_json_lines
from stapes.recipe.stored import load_stored
from stapes.scoring import signals
from stapes.scoring.audio import read_pairs
from stapes.scoring.recordings import Recording

RECOGNISER, RATE = "openai/whisper-base", 16000
NORMALISATION = "prepare.text.language=en prepare.text.spell_out=english"
ATTENUATIONS_DB = (6, 12)


def versions(
    metric: str, reference: Recording, generated: Recording, scratch: Path
) -> Iterator[tuple[str, Samples]]:
    """One utterance as it was recorded, as the model made it, and by each baseline."""
    made = resample(*read_clip(generated.clip), RATE)
    yield "the recording", resample(*read_clip(reference.clip), RATE)
    yield "the model", made
    if metric == "mcd":
        command = ["espeak-ng", "-v", "en-us", "-w", str(scratch / "espeak.wav"), "--stdin"]
        subprocess.run(command, input=reference.text, text=True, check=True)
        yield "eSpeak NG", resample(*read_audio(scratch / "espeak.wav"), RATE)
    if generated.input:
        noisy = resample(*read_clip(generated.input), RATE)
        for decibels in ATTENUATIONS_DB:
            yield f"--max-attenuation {decibels}", made + 10 ** (-decibels / 20) * (noisy - made)
        yield "the noisy audio", noisy
        yield "spectral gating", noisereduce.reduce_noise(noisy, RATE)


def main(data: str, results: str, split: str = "test", every: str = "1") -> None:
    recipe, references = load_stored(Path(results, "model")), Path(data, f"{split}.jsonl")
    pairs = [*read_pairs(references, Path(results, f"{split}.hyp")).values()][:: int(every)]
    rows, ratios = dict[str, list[dict[str, object]]](), dict[str, list[float]]()
    with TemporaryDirectory() as folder:
        for number, (reference, generated) in enumerate(pairs):
            audio = dict(versions(recipe.spec.metric, reference, generated, Path(folder)))
            for name, samples in audio.items():
                soundfile.write(file := Path(folder, f"{name}-{number}.wav"), samples, RATE)
                rows.setdefault(name, []).append({"audio": str(file), "text": reference.text})
                if generated.input and name != "the recording":
                    ratio = signals.si_sdr(audio["the recording"], samples)
                    ratios.setdefault(name, []).append(ratio)
        for name, listed in rows.items():
            write_json_lines(listing := Path(folder, "list.jsonl"), listed)
            scores = stapes.evaluate(RECOGNISER, listing, settings=NORMALISATION)
            line = "WER {wer:.1f} ({wer_low:.1f} to {wer_high:.1f}) of {words} words"
            si_sdr = f", SI-SDR {np.mean(ratios[name]):.2f} dB" if name in ratios else ""
            print(f"{name}: {line.format_map(scores)}{si_sdr}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
