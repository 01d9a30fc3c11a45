for stage in ("features", "decode"):

    rule:
        name:
            f"{stage}_shard"
        input:
            unpack(pipeline.inputs(stage)),
        output:
            temp(pipeline.shard_output(stage)),
        log:
            pipeline.log(stage, sharded=True),
        params:
            command=pipeline.command(stage),
        threads: pipeline.threads(stage)
        resources:
            **pipeline.resources(stage, sharded=True),
        conda:
            "../envs/programs.yaml"
        shell:
            "{params.command:q}"
