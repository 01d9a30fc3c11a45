# With `shards` in the `slurm` section, these do the work, and the stage's own rule gathers it.
rule features_shard:
    """Compute a share of the features."""
    input:
        unpack(pipeline.inputs("features")),
    output:
        temp(f"{SHARED}/features-{{key}}/features/parts/{{shard}}-of-{{shards}}.json"),
    log:
        f"{SHARED}/features-{{key}}/logs/features-{{shard}}-of-{{shards}}.log",
    params:
        path=pipeline.paths("features"),
    threads: pipeline.threads("features")
    resources:
        **pipeline.resources("features", sharded=True),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes features --data={params.path[data]:q} --pool={params.path[pool]:q}"
        " --out={params.path[out]:q}"
        " --shard={wildcards.shard}/{wildcards.shards} --recipe={input.settings:q} --log={log:q}"


rule decode_shard:
    """Transcribe a share of the dev and test sets."""
    input:
        unpack(pipeline.inputs("decode")),
    output:
        temp(f"{RESULTS}/parts/{{shard}}-of-{{shards}}.json"),
    log:
        f"{RESULTS}/logs/decode-{{shard}}-of-{{shards}}.log",
    params:
        path=pipeline.paths("decode"),
        options=pipeline.options("decode"),
    threads: pipeline.threads("decode")
    resources:
        **pipeline.resources("decode", sharded=True),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes decode --model={params.path[model]:q} --data={params.path[data]:q}"
        " --out={params.path[out]:q} {params.options:q}"
        " --shard={wildcards.shard}/{wildcards.shards} --recipe={input.settings:q} --log={log:q}"


# These only fill the pool of what the model has heard, from which the stage's own rule then takes it.
for stage, folder, out in (
    ("segment", f"{SHARED}/segment-{{key}}", "segments"),
    ("audit", RESULTS, "audit"),
    ("label", f"{SHARED}/label-{{key}}", "labelled"),
):

    rule:
        name:
            f"{stage}_shard"
        input:
            unpack(pipeline.inputs(stage)),
        output:
            temp(touch(f"{folder}/{out}/.shards/parts/{{shard}}-of-{{shards}}.json")),
        log:
            f"{folder}/logs/{stage}-{{shard}}-of-{{shards}}.log",
        params:
            stage=stage,
            path=pipeline.paths(stage),
            options=pipeline.options(stage),
        priority: int(stage == "audit")
        threads: pipeline.threads(stage)
        resources:
            **pipeline.resources(stage, sharded=True),
        conda:
            "../envs/programs.yaml"
        shell:
            "stapes {params.stage} --source={params.path[source]:q} --pool={params.path[pool]:q}"
            " --out={params.path[out]:q} {params.options:q}"
            " --shard={wildcards.shard}/{wildcards.shards} --recipe={input.settings:q} --log={log:q}"
