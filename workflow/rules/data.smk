rule prepare:
    """Read the corpus into checked manifests."""
    input:
        pipeline.inputs("prepare"),
    output:
        pipeline.outputs("prepare"),
    log:
        pipeline.log("prepare"),
    params:
        command=pipeline.command("prepare"),
    threads: workflow.cores
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q}"


rule features:
    """Compute fbank features. Archives whose audio is unchanged are kept."""
    input:
        pipeline.inputs("features"),
    output:
        pipeline.outputs("features"),
    log:
        pipeline.log("features"),
    params:
        command=pipeline.command("features"),
    threads: workflow.cores
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q}"


rule cmvn:
    """Gather the training features' mean and variance."""
    input:
        pipeline.inputs("cmvn"),
    output:
        pipeline.outputs("cmvn"),
    log:
        pipeline.log("cmvn"),
    params:
        command=pipeline.command("cmvn"),
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q}"


rule vocab:
    """Learn the vocabulary."""
    input:
        pipeline.inputs("vocab"),
    output:
        pipeline.outputs("vocab"),
    log:
        pipeline.log("vocab"),
    params:
        command=pipeline.command("vocab"),
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q}"
