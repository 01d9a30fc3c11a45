"""Showing experiments: the HTML report of one, and the comparison of several."""
