"""Settings of the stages that make a corpus of rough recordings: `segment`, `audit` and `label`."""

from typing import Annotated

from pydantic import Field

from stapes.config import Formerly, NamesModel, Settings

# The setting that names each stage's model. A pipeline runs the stage only if that is set.
MODEL_SETTINGS = {"segment": "model", "audit": "model", "label": "teacher"}

AnyRecogniser = Annotated[
    str,
    NamesModel(("recogniser",), same_features=False, same_tokens=False, may_be_published=True),
    Formerly(""),
]
LongestUtterance = Annotated[float, Field(ge=1, le=600), Formerly(15.0)]


class SegmentSettings(Settings):
    """The `segment` section: long recordings with loose transcripts are cut into utterances."""

    model: AnyRecogniser = ""
    """The ASR model that finds the transcripts in the audio: a bundle or a published model. If it
    is set, the corpus is a folder of [long recordings](curating.md)."""
    max_seconds: LongestUtterance = 15.0
    """The longest utterance, in seconds."""


class AuditSettings(Settings):
    """The `audit` section: the corpus's labels are ranked by how likely they are to be wrong."""

    model: AnyRecogniser = ""
    """The ASR model that checks the labels: a bundle, a published model or a recipe. If it is set,
    the results have a page on which to [correct them](curating.md#how-to-find-wrong-labels)."""


class LabelSettings(Settings):
    """The `label` section: a teacher transcribes recordings, for this model to train on."""

    teacher: AnyRecogniser = ""
    """The ASR model that transcribes the unlabelled audio: a bundle, a published model, or a recipe
    such as `whisper`, which is first trained on the corpus. It is scored beside this model."""
    source: Annotated[str, Formerly("")] = ""
    """The folder of the unlabelled audio. By default, it is the corpus's own recordings that have
    no transcript, for which `segment.model` must be set."""
    max_seconds: LongestUtterance = 15.0
    """The longest utterance, in seconds."""
    min_confidence: Annotated[float, Field(ge=0, le=1), Formerly(0.4)] = 0.4
    """Leave out an utterance if the geometric mean of its words' confidences is lower."""
