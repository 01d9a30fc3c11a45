rule train:
    """Train under torchrun. Checkpoints are not outputs, so a rerun resumes."""
    input:
        unpack(pipeline.inputs("train")),
    output:
        pipeline.outputs("train"),
        receipt=pipeline.receipt("train"),
    log:
        pipeline.log("train"),
    params:
        command=pipeline.command("train"),
    threads: pipeline.threads("train")
    resources:
        **pipeline.resources("train"),
    # Inside a job, a retry would start again in the time that has just run out.
    retries: 0 if workflow.remote_exec else pipeline.resubmissions
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q} && cp {input.settings:q} {output.receipt:q}"


rule average:
    """Average checkpoints into the bundle."""
    input:
        unpack(pipeline.inputs("average")),
    output:
        pipeline.outputs("average"),
        receipt=pipeline.receipt("average"),
    log:
        pipeline.log("average"),
    params:
        command=pipeline.command("average"),
    threads: pipeline.threads("average")
    resources:
        **pipeline.resources("average"),
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q} && cp {input.settings:q} {output.receipt:q}"


rule export:
    """Write the exports, and check them on dev utterances."""
    input:
        unpack(pipeline.inputs("export")),
    output:
        pipeline.outputs("export"),
        receipt=pipeline.receipt("export"),
    log:
        pipeline.log("export"),
    params:
        command=pipeline.command("export"),
    threads: pipeline.threads("export")
    resources:
        **pipeline.resources("export"),
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q} && cp {input.settings:q} {output.receipt:q}"
