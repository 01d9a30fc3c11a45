import json

import numpy as np
import pytest
from mlperf_logging.compliance_checker import mlp_parser
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_tasks import Killed, Regression, killed_at, logged, trainer_for, with_dev_losses


def test_tensorboard_and_the_json_log_hold_the_same(tmp_path):
    task, log = Regression(), {"every_steps": 2, "histogram_epochs": 3}
    history = trainer_for(task, tmp_path, log=log).run()
    board, train = (
        EventAccumulator(str(tmp_path / "tensorboard")).Reload(),
        logged(tmp_path, "train"),
    )
    assert [entry["step"] for entry in train[:4]] == [2, 4, 5, 6]
    for name in ("squared", "absolute", "lr", "gradient_norm", "steps_per_second"):
        shown = [event.value for event in board.Scalars(f"train/{name}")]
        assert shown == pytest.approx([entry[name] for entry in train])
    expected = [epoch.dev["loss"] for epoch in history]
    assert [event.value for event in board.Scalars("dev/loss")] == pytest.approx(expected)

    assert logged(tmp_path, "samples")[0]["samples"] == ["<b>sample</b>"] * 3
    text = board.Tensors("dev/samples/text_summary")[0].tensor_proto.string_val[0]
    assert text.startswith(b"    <b>")  # a code block

    [entry], [event] = logged(tmp_path, "histograms"), board.Histograms("weights/0.weight")
    counts = np.histogram(task.model[0].weight.detach(), 24)[0].tolist()
    assert entry["weights"]["0.weight"]["counts"] == event.histogram_value.bucket == counts


def test_the_profiler_records_its_window_only(tmp_path):
    trainer_for(Regression(), tmp_path, log={"profile_from_step": 2, "profile_steps": 2}).run()
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event.get("name") == "aten::tanh" for event in events) == 2


@pytest.mark.parametrize(("target", "status"), [(0.25, "success"), (0.1, "aborted")])
def test_mlperfs_parser_reads_the_log_of_a_resumed_run(tmp_path, target, status):
    settings = {
        "log": {"mllog": True, "mllog_fields": {"submission_org": "Acme"}},
        "optimizer": {"name": "lamb"},
        "stop": {"target": target},
        "max_epochs": 2,
    }
    with pytest.raises(Killed):
        trainer_for(killed_at(with_dev_losses(Regression(), [0.5]), 7), tmp_path, **settings).run()
    trainer_for(with_dev_losses(Regression(), [0.25]), tmp_path, **settings).run()

    lines, errors = mlp_parser.parse_file(tmp_path / "mllog.txt", "3.1.0")
    assert not errors
    block = "block_start epoch_start epoch_stop eval_start eval_stop block_stop "
    intervals = [line.key for line in lines if line.key.endswith(("_start", "_stop"))]
    assert intervals == f"init_start init_stop run_start {block * 2} run_stop".split()
    assert [line.timestamp for line in lines] == sorted(line.timestamp for line in lines)
    results = [line.value for line in lines if line.key == "eval_accuracy"]
    assert [(r["metadata"]["epoch_num"], r["value"]) for r in results] == [(1, 0.5), (2, 0.25)]
    assert lines[-1].value["metadata"]["status"] == status
    expected = {"submission_org": "Acme", "opt_name": "lamb", "opt_lamb_beta_2": 0.98}
    expected |= {"global_batch_size": 4, "train_samples": 20, "eval_samples": 1}
    assert expected.items() <= {line.key: line.value["value"] for line in lines}.items()
