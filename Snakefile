"""snakemake --cores all train_rnnt [--config corpus=NAME_OR_PATH out=DIR set="train.seed=1"]"""

from stapes.pipeline.snakemake import Pipeline

pipeline = Pipeline(workflow, version=2)
RESULTS = pipeline.results  # OUT/CORPUS/{experiment}
SHARED = pipeline.shared  # OUT/CORPUS/shared


wildcard_constraints:
    experiment="[^/]+",
    key="[^/]+",
    shard="[0-9]+",
    shards="[0-9]+",


# Not in an included file, where Snakemake would not take it for the default.
rule all:
    """The recipe that params.yaml names."""
    default_target: True
    localrule: True
    input:
        pipeline.target(pipeline.params.recipe),


include: "workflow/rules/targets.smk"
include: "workflow/rules/curation.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/model.smk"
include: "workflow/rules/evaluation.smk"
include: "workflow/rules/shards.smk"


onstart:
    pipeline.start()


onsuccess:
    print(pipeline.summary())
