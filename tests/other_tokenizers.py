"""A tokenizer that shares no id with ours, as a pretrained model's would not."""

from stapes.text.spelling import spell


class BlankLast:
    """A vocabulary's tokens from id 0 on, backwards, and then `<unk>` and the other special ones.

    The blank is last. The padding, BOS and EOS are three tokens, or with `one_boundary` one.
    """

    def __init__(self, vocabulary, one_boundary=False):
        self.vocabulary, self.kind = vocabulary, vocabulary.kind
        kept = range(len(vocabulary) - 1, 0, -1)
        added = ["</s>", "<blk>"] if one_boundary else ["<pad>", "<s>", "</s>", "<blk>"]
        self.tokens = [*(vocabulary.tokens[token] for token in kept), *added]
        self.spellings = [*(vocabulary.spellings[token] for token in kept), *[""] * len(added)]
        self.former_ids = [*kept, *[0] * len(added)]  # each id's in the vocabulary
        self.unk_id, self.pad_id = len(kept) - 1, len(kept)
        self.bos_id = self.pad_id if one_boundary else self.pad_id + 1
        self.eos_id, self.blank_id = len(self) - 2, len(self) - 1

    def __len__(self):
        return len(self.tokens)

    def encode(self, text):
        return [len(self.vocabulary) - 1 - token for token in self.vocabulary.encode(text)]

    def encode_all(self, texts):
        return list(map(self.encode, texts))

    def decode(self, ids):
        return spell(list(ids), self.spellings)
