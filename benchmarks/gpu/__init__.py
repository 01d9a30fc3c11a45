"""What `make gpu-check` measures, and the stand-in on which it runs where there is no GPU."""
