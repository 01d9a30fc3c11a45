import gc
from types import SimpleNamespace

import pytest
import torch
from real_tasks import task_for, terms_of

from helpers import stapes
from stapes.config.assignments import parse_overrides
from stapes.families.building import Materials
from stapes.nn.cmvn import Cmvn
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.recipe import load_recipe
from stapes.stages.prepare import prepare
from stapes.stages.vocab import vocab
from stapes.text.vocabulary import Vocabulary
from stapes.training.distributed.world import World
from stapes.training.learner import Learner

ZIPFORMER_S = (
    "model.encoder.layers=[2] model.encoder.widths=[192,256,256,256,256,256] "
    "model.encoder.feed_forward=[512,768,768,768,768,768]"
)
ZIPFORMER_L = (
    "model.encoder.layers=[2,2,4,5,4,2] model.encoder.widths=[192,256,512,768,512,256] "
    "model.encoder.feed_forward=[512,768,1536,2048,1536,768]"
)
CAUSAL = "model.encoder.causal=true"  # which adds 66,110,931 - 65,549,011


def size(module):
    return sum(weight.numel() for weight in module.parameters())


@pytest.mark.parametrize(
    ("name", "settings", "vocabulary", "part", "parameters"),
    [
        ("rnnt_mlperf", "", 1024, "", 49_006_080),
        ("rnnt_mlperf", "", 1024, "encoder", 42_967_040),
        ("jasper_10x5", "", 30, "", 332_632_349),  # 28 characters, the blank and <unk>
        ("conformer_aishell", "", 4233, "encoder", 33_464_832),
        ("conformer_aishell", "", 4233, "", 46_197_266),
        ("u2pp_aishell", "", 4233, "encoder", 33_464_832 - 12 * 256 * (15 - 8)),
        ("conformer_librispeech", "", 5002, "", 46_789_396),
        ("conformer_librispeech", "model.encoder.kernel=31", 5002, "encoder", 33_513_984),
        # icefall's counts, less the vector `bypass_scale`, which each of its blocks has unused
        ("zipformer_librispeech", ZIPFORMER_S, 500, "encoder", 21_989_779 - 2_944),
        ("zipformer_librispeech", "", 500, "encoder", 63_994_103 - 5_760),
        ("zipformer_librispeech", ZIPFORMER_L, 500, "encoder", 146_625_594 - 9_344),
        ("zipformer_librispeech", CAUSAL, 500, "encoder", 63_994_103 - 5_760 + 561_920),
        ("tacotron2_ljspeech", "", 148, "", 28_193_153),
        ("waveglow_ljspeech", "", 2, "", 87_879_272),
        ("denoiser_48k", "", 2, "generator", 9_265_294),
        ("denoiser_48k", "", 2, "discriminator", 3 * 5_641_368 + 194_209),  # waveform, spectral
    ],
)
def test_the_number_of_parameters(name, settings, vocabulary, part, parameters):
    recipe = load_recipe(name, parse_overrides([settings], "test"))
    with torch.device("meta"):
        cmvn = Cmvn(*torch.ones(2, recipe.features.dimension), utterance_mean=False)
        tokens = Vocabulary("word", ["x"] * vocabulary)
        materials = Materials(tokens, tokens, recipe.features, cmvn)
        model = recipe.spec.build(materials).model
    assert size(model.get_submodule(part)) == parameters


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """One folder for all recipes, so that they share the prepared corpus."""
    return tmp_path_factory.mktemp("librispeech")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "millions"),
    [
        ("rnnt_librispeech", "train.lr=3e-4", 76),
        ("zipformer_librispeech", "train.lr=2e-2 train.schedule.start_lr=0", 66),
        ("rnnt_mlperf", "train.lr=2e-2", 49),
        ("jasper_10x5", "train.lr=2e-3", 333),
        ("conformer_aishell", "train.lr=1e-4", 43),
        ("conformer_librispeech", "train.lr=1e-4 vocab.size=auto", 43),  # the text is too small
        ("u2pp_aishell", "train.lr=1e-4", 43),
        ("las_librispeech", "train.lr=3e-4 vocab.size=auto", 33),
        ("transformer_librispeech", "train.lr=2e-3 vocab.size=auto", 26),
        ("tacotron2_ljspeech", "train.lr=1e-4", 28),
        ("waveglow_ljspeech", "batch.segment_seconds=0.2", 88),
        ("denoiser_48k", "batch.segment_seconds=0.05 train.lr=3e-6", 26),
    ],
)
def test_it_takes_steps_on_librispeech(real_data, out, name, settings, millions):
    """With its own optimizer, on one short utterance at a time, and with next to no warm-up."""
    settings += " batch.utterances=1 batch.max_seconds=3.5 train.accumulate=1 train.workers=0"
    settings += (
        " train.schedule.warmup=1step"
        + " features.max_stored=8" * load_recipe(name).spec.uses_features
    )
    overrides = parse_overrides([settings], "test")
    params = Params(corpus=str(real_data / "LibriSpeech"), out=out, overrides=overrides)
    experiment, prepared = Experiment(params, name), SimpleNamespace()
    experiment.write_settings()
    for stage in (stage for stage, own in experiment.stages.items() if own.shared):
        if not (made := experiment.outputs(stage)[0]).exists():
            assert stapes(*experiment.arguments(stage)) == 0
        setattr(prepared, stage.replace("prepare", "data"), made)

    gc.collect()  # the model before may take gigabytes
    check_steps(*task_for(prepared, settings, name), millions)


def check_steps(task, recipe, millions):
    assert round(size(task.model) / 1e6) == millions
    learner = Learner(task, recipe.train, World())

    @torch.no_grad()
    def loss_of_first_batch():
        torch.manual_seed(0)
        return sum(term.weight * term.total.item() for term in terms_of(task).values())

    before = loss_of_first_batch()
    assert all(result.applied for _ in range(2) for result in learner.take_step())
    assert loss_of_first_batch() < before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "source", "settings", "millions"),
    [
        ("lm_librispeech", "pride_and_prejudice.txt", "batch.tokens=40 batch.window=20", 36),
        (
            "translate_base",
            "tatoeba_eng_cmn.tsv",
            "batch.utterances=2 train.accumulate_tokens=0 train.lr=2e-3 vocab.source.size=300 "
            "vocab.type=char",
            45,
        ),
    ],
)
def test_it_takes_steps_on_text(real_data, tmp_path, name, source, settings, millions):
    lines = (real_data / "text" / source).read_text("utf-8").splitlines(keepends=True)
    (tmp_path / source).write_text("".join(lines[:1500]), "utf-8")
    made = SimpleNamespace(data=tmp_path / "data", vocab=tmp_path / "vocab")
    settings += " vocab.size=auto train.schedule.warmup=1step train.workers=0"
    prepare(tmp_path / source, made.data, recipe := load_recipe(name, settings))
    vocab(made.data, made.vocab, recipe)
    check_steps(*task_for(made, settings, name), millions)
