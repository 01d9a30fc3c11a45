"""Skip-thought vectors (Kiros et al., 2015): sentence embeddings trained on adjacent sentences."""
