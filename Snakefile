"""snakemake --cores all train_rnnt [--config corpus=NAME_OR_PATH out=DIR set="train.seed=1"]"""

from stapes.pipeline.snakemake import Pipeline

pipeline = Pipeline(config)


wildcard_constraints:
    key="[^/]+",


include: "workflow/rules/targets.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/model.smk"
include: "workflow/rules/evaluation.smk"


onstart:
    pipeline.lock()


onsuccess:
    print(pipeline.summary())
