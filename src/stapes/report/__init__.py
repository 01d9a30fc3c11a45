"""Reports: the HTML page of one experiment, and the comparison of several."""
