"""Tacotron2 (Shen et al., 2018): text to mel frames."""
