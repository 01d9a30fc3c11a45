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
    threads: pipeline.threads("decode")
    resources:
        **pipeline.resources("decode", sharded=True),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes decode --model={params.path[model]:q} --data={params.path[data]:q}"
        " --out={params.path[out]:q}"
        " --shard={wildcards.shard}/{wildcards.shards} --recipe={input.settings:q} --log={log:q}"
