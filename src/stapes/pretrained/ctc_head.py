"""Starting a CTC head from a published one, whose tokens may differ."""

import logging

import torch
from torch import nn

from stapes.errors import StapesError
from stapes.pretrained.base import Base
from stapes.pretrained.tokenizer import PublishedTokenizer, published_tokenizer
from stapes.pretrained.weights import PublishedWeights
from stapes.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

# In wav2vec 2.0 and its kin, in Parakeet, and in our bundles with and without a row for <unk>.
NAMES = ("lm_head", "ctc_head", "ctc", "ctc.known")


@torch.no_grad()
def load_ctc_head(
    head: nn.Linear, tokenizer: Tokenizer, base: Base, weights: PublishedWeights
) -> bool:
    """Copy the published head's row for each token that it shares with `tokenizer`.

    Any other token starts from the mean of the published rows. Its logit is then never the
    highest, so the model starts by writing what the published one does, as far as it can.

    Returns:
        Whether the head is now the published one, whole.
    """
    name = next((name for name in NAMES if f"{name}.weight" in weights), NAMES[0])
    published = published_tokenizer(base)
    weight = weights.required(f"{name}.weight").flatten(1)  # it may be a 1 × 1 convolution's
    bias = weights.required(f"{name}.bias")
    if weight.shape != (len(published), head.in_features):
        raise StapesError(
            f"{base.name}: {name} has the shape {tuple(weight.shape)}, and config.json gives "
            f"{len(published), head.in_features}. Restore the model's own files."
        )
    if is_whole := isinstance(tokenizer, PublishedTokenizer):
        rows = {token: token for token in range(len(published))}
    else:
        rows = shared_tokens(tokenizer, published)
        log.info("The published CTC head has %d of the %d tokens", len(rows), len(tokenizer))
    for own, theirs in ((head.weight, weight.float()), (head.bias, bias.float())):
        own[:] = theirs.mean(0)
        own[list(rows)] = theirs[list(rows.values())].to(own)
    return is_whole


def shared_tokens(own: Tokenizer, published: Tokenizer) -> dict[int, int]:
    """For each of our ids, the published token that spells the same: in any case, failing that."""
    exact = {text: token for token, text in enumerate(published.spellings) if text}
    folded = {text.lower(): token for text, token in exact.items()}
    rows = {own.blank_id: published.blank_id}
    for token, text in enumerate(own.spellings):
        if (row := exact.get(text, folded.get(text.lower()))) is not None:
            rows[token] = row
    return rows
