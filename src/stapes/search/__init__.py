"""Decoding: greedy and beam searches, hotwords and LM fusion. TorchScript compiles all of them.

A search is a module that takes the encoder's output (batch, frames, width) and its lengths, and
returns each utterance's n-best list: its hypotheses, best first.

Each search has one id that stands for no token, its `null_id`. A hypothesis that takes it stays as
it is, and it pads the tensors of hypotheses. In CTC and transducer searches it is the blank, and in
an attention decoder's it is EOS.
"""
