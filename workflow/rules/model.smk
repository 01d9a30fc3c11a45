rule train:
    """Train under torchrun. Checkpoints are not outputs, so a rerun resumes."""
    input:
        pipeline.inputs("train"),
    output:
        pipeline.outputs("train"),
    log:
        pipeline.log("train"),
    params:
        command=pipeline.command("train"),
    threads: workflow.cores
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q}"


rule average:
    """Average checkpoints into the bundle."""
    input:
        pipeline.inputs("average"),
    output:
        pipeline.outputs("average"),
    log:
        pipeline.log("average"),
    params:
        command=pipeline.command("average"),
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q}"


rule export:
    """Write the TorchScript file, and check it on dev audio."""
    input:
        pipeline.inputs("export"),
    output:
        pipeline.outputs("export"),
    log:
        pipeline.log("export"),
    params:
        command=pipeline.command("export"),
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q}"
