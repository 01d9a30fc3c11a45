"""Skip-thought vectors (Kiros et al., 2015): a sentence is known by its neighbours."""
