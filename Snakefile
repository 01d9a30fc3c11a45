"""snakemake --cores all train_rnnt [--config corpus=NAME_OR_PATH out=DIR set="train.seed=1"]"""

from stapes.pipeline.snakemake import Pipeline

limits = workflow.resource_settings
pipeline = Pipeline(
    config,
    cores=limits.cores or 1,
    cluster=workflow.remote_exec or "slurm_profile" in limits.resources,
)


wildcard_constraints:
    key="[^/]+",
    shard="[0-9]+",


# Not in an included file, where Snakemake would not take it for the default.
rule all:
    """The recipe that params.yaml names."""
    default_target: True
    localrule: True
    input:
        pipeline.target(pipeline.params.recipe),


include: "workflow/rules/targets.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/model.smk"
include: "workflow/rules/evaluation.smk"
include: "workflow/rules/shards.smk"


onstart:
    pipeline.lock()


onsuccess:
    print(pipeline.summary())
