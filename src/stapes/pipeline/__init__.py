"""From params.yaml and recipes to the graph of stages. Imports no torch."""
