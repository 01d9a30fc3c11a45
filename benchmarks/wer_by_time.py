"""python -m benchmarks.wer_by_time OUT.svg LABEL=RESULTS ...: dev WER against training time.

Each experiment gets a line for its validations, which search greedily, and a star for its bundle.
"""

import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from stapes.io.files import read_json
from stapes.report.curves import STYLE
from stapes.training.run_folder import Training

if __name__ == "__main__":
    out, *experiments = sys.argv[1:]
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(6, 3.2), layout="constrained")
        axes = figure.add_subplot(xlabel="training time, minutes", ylabel="dev WER, %")
        for label, _, results in (experiment.partition("=") for experiment in experiments):
            history = Training.load(Path(results, "train")).history
            minutes = [point.seconds / 60 for point in history]
            [line] = axes.plot(minutes, [point.dev["wer"] for point in history], ".-", label=label)
            scored = read_json(Path(results, "metrics.json"))["dev"]["wer"]
            axes.plot(minutes[-1], scored, "*", color=line.get_color(), markersize=11)
        axes.set(xlim=0, ylim=(0, 100))
        axes.legend(frameon=False)
        figure.savefig(out, metadata={"Date": None, "Creator": None})
