"""An encoder with an attention decoder and a CTC head, such as WeNet's Conformer and U2++."""
