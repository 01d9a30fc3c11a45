"""`stapes init --upgrade`, on the files that the first release copied into a project."""

import json
import re
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from helpers import ROOT, files_in, run, stapes
from stapes.config.assignments import read_assignments
from stapes.io.yaml import parse_yaml
from stapes.pipeline.dvc_files import check_dvc_yaml, complete_params
from stapes.pipeline.graph import WORKFLOW_VERSION
from stapes.pipeline.params import load_params
from stapes.pipeline.upgrade import project as upgrading
from stapes.pipeline.upgrade.templates import (
    UPGRADED,
    VERSIONS,
    project_versions,
    read_files,
    template,
)

NEW = template(WORKFLOW_VERSION)
MODEL, DATA = "workflow/rules/model.smk", "workflow/rules/data.smk"
RULE = '''

# For the paper.
rule table:
    input: "exp/embedded/rnnt/metrics.json"
    output: "table.tex"
    shell:
        """
        cp {input} {output}
# not a comment
        """
'''
STAGE = """\
  # For the paper.
  size:
    cmd: du -s dvc_outs/model > size.txt  # in blocks
    deps: [dvc_outs/model]
    outs: [size.txt]
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(project := shutil.copytree(VERSIONS / "1", tmp_path / "a project"))
    (project / "data").mkdir()
    return project


@pytest.fixture
def upgrade(capsys):
    """Upgrades twice, as the second time must change nothing. Returns the first time's notes."""

    def upgrade():
        assert stapes("init", "--upgrade", ".") == 0
        printed, files = capsys.readouterr().err, files_in(".")
        assert stapes("init", "--upgrade", ".") == 0
        assert "already up to date" in capsys.readouterr().err and files_in(".") == files
        return printed.partition("before you run it:")[2]

    return upgrade


def text(name):
    return Path(name).read_text()


def edit(name, old, new):
    assert old in text(name)
    Path(name).write_text(text(name).replace(old, new, 1))


def append(name, more):
    Path(name).write_text(text(name) + more)


def add_stage(stage):
    edit("dvc.yaml", "\nparams: [", f"{stage}\nparams: [")


def stages():
    return parse_yaml(text("dvc.yaml"))["stages"]


def values(file):
    return {assignment.key: assignment.value for assignment in read_assignments(Path(file))}


def test_each_version_of_the_copied_files_is_kept():
    copy = VERSIONS / str(WORKFLOW_VERSION)
    assert read_files(copy) == NEW, (
        "The copied files have changed. If they were released, raise WORKFLOW_VERSION and the "
        f"Snakefile's version. Then copy {' '.join(UPGRADED)} to its folder in {VERSIONS}."
    )
    for version in range(1, WORKFLOW_VERSION + 1):
        assert project_versions(VERSIONS / str(version))[0] == version


@pytest.mark.parametrize("stored", sorted(ROOT.glob("tests/stored/project-*/project")), ids=str)
def test_the_kept_files_are_those_that_were_released(stored):
    released, kept = read_files(stored), template(project_versions(stored)[0])
    del released["params.yaml"], kept["params.yaml"]  # it names the stored corpus
    assert released == kept


@pytest.mark.parametrize("version", range(1, WORKFLOW_VERSION))
def test_an_unedited_project_gets_the_new_files_and_asks_for_the_same(project, upgrade, version):
    shutil.copytree(VERSIONS / str(version), project, dirs_exist_ok=True)
    asked, resources = values("params.yaml"), load_params([]).slurm.resources("train")
    for name in ("cpus", "memory_gb"):  # `auto` comes to the same
        del asked["slurm", "train", name]
    assert upgrade() == ""
    assert read_files(project) == NEW and values("params.yaml").items() >= asked.items()
    assert load_params([]).slurm.resources("train") == resources
    assert files_in(project).keys() - NEW.keys() == {".gitignore"}


def test_the_folder_that_dvc_depends_on_is_created(upgrade):
    Path("data").rmdir()
    upgrade()
    assert Path("data/.gitkeep").is_file()
    assert stapes("prepare", "--source=embedded", "--out=data") == 0


def test_a_new_project_is_up_to_date(tmp_path):
    assert stapes("init", tmp_path / "new") == 0
    assert upgrading.upgrade_project(tmp_path / "new") == upgrading.Outcome()


@pytest.mark.usefixtures("preloaded")
def test_both_engines_name_the_upgrade_and_plan_the_users_steps_after_it(upgrade, capsys):
    append("Snakefile", RULE)
    edit(
        MODEL,
        '**pipeline.resources("train"),\n',
        '**pipeline.resources("train"),\n        gpu=1,\n',
    )
    Path(MODEL).write_text(text(MODEL).replace("    ", "\t"))
    add_stage(STAGE)
    refused = run("snakemake", "--dry-run", check=False)
    assert refused.returncode and "stapes init --upgrade" in refused.stdout
    assert "Traceback" not in refused.stdout
    for stage in ("configure", "train", "publish"):
        assert stapes("dvc", stage) == 1 and "stapes init --upgrade" in capsys.readouterr().err

    assert upgrade() == ""
    planned = run("snakemake", "--dry-run", "table.tex").stdout
    assert {"train", "bundle", "score", "table"} <= set(re.findall(r"rule (\w+):", planned))
    assert "gpu=1" in planned
    check_dvc_yaml()
    run("dvc", "init", "--no-scm")
    assert '"bundle" -> "size"' in run("dvc", "dag", "--dot").stdout


def test_the_users_rules_imports_and_includes_are_kept_as_written(project, upgrade):
    edits = [
        ("from stapes", "import json\n\nfrom stapes"),
        ('shards.smk"\n', 'shards.smk"\ninclude: "workflow/rules/mine.smk"\n'),
        ("params.recipe),\n", 'params.recipe),\n        "table.tex",  # too\n'),
        ("summary())\n", f"summary())\n    print(json.dumps({{}}))\n{RULE}"),
    ]
    expected = NEW["Snakefile"]
    for old, new in edits:
        edit("Snakefile", old, new)
        expected = expected.replace(old, new)
    append(MODEL, RULE)
    Path("workflow/rules/mine.smk").write_text(RULE)
    before = files_in(project)

    assert upgrade() == ""
    assert text("Snakefile") == expected and text(MODEL) == NEW[MODEL] + RULE
    assert text("workflow/rules/mine.smk") == RULE
    saved = {name: content for name, content in files_in(project).items() if ".orig" in name}
    assert saved == {f"{name}.orig": before[name] for name in ("Snakefile", MODEL)}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('threads: pipeline.threads("train")', "threads: 3  # the rest are Ann's"),
        ('inputs("train")),\n', 'inputs("train")),\n        lexicon="words.txt",\n'),
        (
            '    threads: pipeline.threads("ave',
            '    priority: 5\n    threads: pipeline.threads("ave',
        ),
        ('    conda:\n        "../envs/programs.yaml"\n', ""),
        ("rule export:", "# Slow.\nrule export:"),
    ],
)
def test_an_edit_to_our_rule_is_carried_over(upgrade, old, new):
    edit(MODEL, old, new)
    assert upgrade() == ""
    assert text(MODEL) == NEW[MODEL].replace(old, new, 1)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"{params.command:q}', '"nice {params.command:q}', "shell"),
        ('    shell:\n        "{params', '    run:\n        print()  or "{params', "shell"),
        ('pipeline.outputs("train"),', 'pipeline.outputs("train"), "x",', "output"),
        ('pipeline.log("train")', '"train.log"', "log"),
        ("    log:", '    benchmark: "times/{key}.tsv"\n    log:', "benchmark"),
        ("    log:", '    message: "{params.command}"\n    log:', "message"),
        ("    log:", '    benchmark: pipeline.log("train") + ".tsv"\n    log:', "benchmark"),
        ("retries: 0 if", "retries: 1 if", "retries"),
    ],
)
def test_an_edit_that_cannot_be_carried_over_is_named_and_saved(upgrade, old, new, named):
    edit(MODEL, old, new)
    edited = text(MODEL)
    Path(f"{MODEL}.orig").write_text("an older copy")
    [note] = upgrade().strip().splitlines()
    assert note.startswith(f"{MODEL}: rule train, {named}: your edit was not carried over")
    assert text(MODEL) == NEW[MODEL]
    assert (text(f"{MODEL}.orig"), text(f"{MODEL}.orig2")) == ("an older copy", edited)


def test_a_comment_on_a_replaced_line_is_kept(upgrade):
    edit(MODEL, 'pipeline.log("train"),', 'pipeline.log("train"),  # read this first')
    assert upgrade() == ""
    assert "# read this first" in text(MODEL).partition("rule average")[0]


def test_rules_with_another_indent_are_merged(upgrade):
    Path(DATA).write_text(text(DATA).replace("    ", "\t"))
    edit(DATA, 'pipeline.threads("cmvn")', "2")
    assert upgrade() == ""
    assert text(DATA).expandtabs(4) == NEW[DATA].replace('pipeline.threads("cmvn")', "2")


def test_a_use_of_what_is_gone_is_named_with_its_replacement(upgrade):
    append("Snakefile", '\ninclude: "mine/paper.smk"\nCORES = limits.cores\n')
    Path("mine").mkdir()
    rule = RULE.replace('"exp/embedded/rnnt/metrics.json"', 'pipeline.outputs("score")')
    rule += 'rule plot:\n    input: rules.score.output[0]\n    output: "{key}.png"\n'
    Path("mine/paper.smk").write_text(rule)
    table, plot = upgrade().strip().splitlines()
    assert table.startswith("mine/paper.smk: rule table: uses pipeline.outputs")
    assert "pipeline.output(" in table and text("mine/paper.smk") == rule
    assert "rule plot" in plot and "{experiment}" in plot
    assert "limits = workflow.resource_settings" in text("Snakefile")


def test_the_users_names_that_are_now_ours_are_changed(upgrade):
    rule = 'RESULTS = "paper"\nrule bundle:\n    output: f"{RESULTS}/all.tar"\n'
    rule += "rule send:\n    input: rules.bundle.output\n"
    append("Snakefile", rule)
    add_stage(STAGE.replace("size:", "bundle:"))
    notes = upgrade()
    assert all(f"is now {name}," in notes for name in ("MY_RESULTS", "my_bundle"))
    renamed = rule.replace("RESULTS", "MY_RESULTS").replace("bundle", "my_bundle")
    assert text("Snakefile") == NEW["Snakefile"] + renamed and text(MODEL) == NEW[MODEL]
    assert stages()["my_bundle"]["outs"] == ["size.txt"]
    assert stages()["bundle"] == parse_yaml(NEW["dvc.yaml"])["stages"]["bundle"]


def test_the_users_stage_is_kept_as_written(upgrade):
    add_stage(STAGE)
    assert upgrade() == ""
    assert text("dvc.yaml") == NEW["dvc.yaml"].replace("\nparams: [", f"{STAGE}\nparams: [")


@pytest.mark.parametrize("layout", ["as shipped", "as DVC writes it", "JSON"])
def test_edits_to_dvc_yaml_are_merged_in_any_layout(upgrade, layout):
    edit("dvc.yaml", "cmd: ${run} train", "cmd: nice ${run} train  # shared machine")
    edit("dvc.yaml", "      - dvc_outs/vocab\n", "      - dvc_outs/vocab\n      - words.txt\n")
    edit("dvc.yaml", "outs: [dvc_outs/features]", "outs: [{dvc_outs/features: {push: false}}]")
    edit("dvc.yaml", "metrics: [", "metrics: [mine.json, ")
    add_stage("  again:\n    cmd: ${run} publish\n")
    if layout == "JSON":
        Path("dvc.yaml").write_text(json.dumps(parse_yaml(text("dvc.yaml")), indent=1))
    elif layout == "as DVC writes it":
        YAML().dump(YAML().load(text("dvc.yaml")), Path("dvc.yaml"))
    variables = parse_yaml(text("dvc.yaml"))["vars"]

    assert upgrade() == ""
    expected = parse_yaml(NEW["dvc.yaml"]) | {"vars": variables}
    train = expected["stages"]["train"]
    train["cmd"], train["deps"] = f"nice {train['cmd']}", [*train["deps"], "words.txt"]
    expected["stages"]["features"]["outs"][0] = {"dvc_outs/features": {"push": False}}
    expected["stages"]["again"] = {"cmd": "${run} publish"}
    expected["metrics"].insert(0, "mine.json")
    assert parse_yaml(text("dvc.yaml")) == expected
    assert ("# shared machine" in text("dvc.yaml")) == (layout != "JSON")


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        (
            "[dvc_outs/model]",
            "[{dvc_outs/model: {cache: false}}]",
            "average, outs, dvc_outs/model:",
        ),
        ("    cmd: ${run} export\n", "", "stage export is back"),
        ("${run} train\n", "${run} train\n    frozen: true\n", "dvc unfreeze train"),
        (
            'PATH="$PATH:.venv/bin" stapes',
            "uv run stapes",
            "new stages: segment, audit, label, resolve, tune, bundle",
        ),
        ("\nparams:", "  a: {cmd: x, deps: [dvc_outs/settings/train.yaml]}\nparams:", "no longer"),
        ("\nparams:", "  a: {cmd: x, deps: [dvc_outs/model], outs: [data/a]}\nparams:", "cycle"),
    ],
)
def test_what_needs_a_look_in_dvc_yaml_is_named(upgrade, old, new, note):
    edit("dvc.yaml", old, new)
    edited = text("dvc.yaml")
    [line] = upgrade().strip().splitlines()
    assert line.startswith("dvc.yaml: ") and note in line and text("dvc.yaml.orig") == edited
    check_dvc_yaml()
    assert stages()["average"]["outs"] == parse_yaml(NEW["dvc.yaml"])["stages"]["average"]["outs"]


def test_an_alias_of_a_list_of_ours_keeps_its_value(upgrade):
    edit("dvc.yaml", "outs: [dvc_outs/model]", "outs: &model [dvc_outs/model]")
    add_stage(STAGE.replace("[dvc_outs/model]", "*model"))
    assert upgrade() == ""
    assert stages()["size"]["deps"] == ["dvc_outs/model"] and "# in blocks" in text("dvc.yaml")


@pytest.mark.parametrize("stale", ["the old one", "one without a stage", "one without its params"])
def test_dvc_yaml_is_mended_beside_a_new_snakefile(project, upgrade, stale):
    old = text("dvc.yaml")
    upgrade()
    if stale == "the old one":
        Path("dvc.yaml").write_text(old)
    elif stale == "one without a stage":
        edit("dvc.yaml", re.search(r"  resolve:\n(    .*\n)+", text("dvc.yaml"))[0], "")
    else:
        edit("dvc.yaml", "    params: [cmvn]\n", "")
    upgrade()
    assert parse_yaml(text("dvc.yaml")) == parse_yaml(NEW["dvc.yaml"])


@pytest.mark.parametrize(
    "written",
    [
        template(1)["params.yaml"].replace("lr: null", "lr: 1e-3  # Ann's") + "model: {joiner: 8}",
        "# Mine.\ncorpus: 007\ntrain.seed: 3\n",
        "# Nothing yet.\n",
    ],
    ids=["edited", "short", "empty"],
)
def test_params_keep_every_line_and_gain_what_dvc_needs(upgrade, written):
    Path("params.yaml").write_text(written)
    asked = values("params.yaml")
    assert upgrade() == ""
    assert text("params.yaml").startswith(written) and values("params.yaml") == asked
    assert complete_params(Path("params.yaml")) == [] and "\nuser: {}\n" in text("params.yaml")


def test_params_in_braces_keep_their_values(upgrade):
    Path("params.yaml").write_text("{name: 007, train: {seed: 3}}  # mine\n")
    assert upgrade() == ""
    typed = {a.key: a.as_typed for a in read_assignments(Path("params.yaml"))}
    assert typed == {("name",): "007", ("train", "seed"): "3"} and "# mine" in text("params.yaml")
    assert complete_params(Path("params.yaml")) == []


def test_edits_to_profiles_are_kept(upgrade):
    default, slurm = "profiles/default/config.yaml", "profiles/slurm/config.yaml"
    append(default, "# My machine.\ncores: 4\n")
    edit(slurm, "jobs: 64", "jobs: 8")
    edited = text(slurm)
    assert upgrade() == ""
    assert text(default) == NEW[default] + "# My machine.\ncores: 4\n" and text(slurm) == edited


def test_a_profiles_key_that_both_changed_is_kept_and_named(upgrade):
    edit("profiles/default/config.yaml", "[mtime]", "[mtime, params]")
    assert "profiles/default/config.yaml: your rerun-triggers is kept" in upgrade()
    assert "rerun-triggers: [mtime, params]" in text("profiles/default/config.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_windows_saved_are_merged_and_keep_their_line_endings(
    project, upgrade, encoding
):
    append(MODEL, RULE)
    for name in template(1):
        Path(name).write_text(text(name), encoding, newline="\r\n")
    Path(".gitignore").write_bytes(b"/exp/\r\n/donn\xe9es/")
    assert upgrade() == ""
    assert read_files(project) == NEW | {MODEL: NEW[MODEL] + RULE}
    assert Path("dvc.yaml").read_bytes() == NEW["dvc.yaml"].replace("\n", "\r\n").encode()
    assert Path(".gitignore").read_bytes() == b"/exp/\r\n/donn\xe9es/\r\n/dvc_outs/\r\n"


def test_a_linked_file_stays_linked_and_private(project, upgrade):
    shared = Path("params.yaml").rename(project.parent / "params.yaml")
    shared.chmod(0o600)
    Path("params.yaml").symlink_to(shared)
    upgrade()
    assert shared.read_text() == NEW["params.yaml"] and shared.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("dropped", [("Snakefile", "workflow", "profiles"), ("dvc.yaml",)])
def test_an_engine_that_the_user_dropped_stays_away(project, upgrade, dropped):
    for name in dropped:
        Path(name).rename(project.parent / name)
    upgrade()
    assert read_files(project) == {k: v for k, v in NEW.items() if not k.startswith(dropped)}


@pytest.mark.parametrize("failing", ["dvc.yaml", "Snakefile"])
def test_an_interrupted_upgrade_is_finished_by_the_next(project, upgrade, monkeypatch, failing):
    append(MODEL, RULE)
    edit(MODEL, 'pipeline.threads("train")', "3")
    edited, write = text(MODEL), upgrading._write

    def fail_or_write(file, content):
        if file.name == failing:
            raise OSError("No space left on device")
        write(file, content)

    with monkeypatch.context() as patch:
        patch.setattr(upgrading, "_write", fail_or_write)
        assert stapes("init", "--upgrade", ".") == 1
    assert upgrade() == ""
    merged = NEW[MODEL].replace('pipeline.threads("train")', "3") + RULE
    assert read_files(project) == NEW | {MODEL: merged} and text(f"{MODEL}.orig") == edited


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (
            {"Snakefile": "rule a:\n    shell: 'x'\n", "dvc.yaml": "stages: {}\n"},
            "no Stapes project",
        ),
        ({"Snakefile": re.sub(r"version=\d+", "version=99", NEW["Snakefile"])}, "Upgrade Stapes."),
        ({"dvc.yaml": "stages:\n  a: [\n"}, "dvc.yaml:3: not valid YAML"),
        ({"params.yaml": "- a\n"}, "params.yaml:1: expected"),
        ({MODEL: "rule a:\n    input: (\n"}, "model.smk:"),
    ],
)
def test_what_cannot_be_upgraded_is_refused_and_left_alone(project, capsys, written, message):
    for name, content in written.items():
        Path(name).write_text(content)
    before = files_in(project)
    assert stapes("init", "--upgrade", ".") == 1
    assert message in capsys.readouterr().err and files_in(project) == before


def test_a_missing_folder_is_refused_and_not_created(capsys):
    assert stapes("init", "--upgrade", "elsewhere") == 1
    assert "no Stapes project" in capsys.readouterr().err and not Path("elsewhere").exists()
