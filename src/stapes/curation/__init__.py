"""From rough recordings to a corpus: segmenting, labelling by a teacher, and auditing labels."""
