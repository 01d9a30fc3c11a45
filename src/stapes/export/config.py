"""Settings of the `export` stage."""

from pydantic import Field

from stapes.config import Settings


class ExportSettings(Settings):
    check_utterances: int = Field(50, ge=1)
    """How many dev utterances, from the shortest to the longest, the exported file must
    transcribe exactly as the bundle does."""
