rule prepare:
    """Read the corpus into checked manifests."""
    input:
        unpack(pipeline.inputs("prepare")),
    output:
        pipeline.outputs("prepare"),
        receipt=pipeline.receipt("prepare"),
    log:
        pipeline.log("prepare"),
    params:
        command=pipeline.command("prepare"),
    threads: pipeline.threads("prepare")
    resources:
        **pipeline.resources("prepare"),
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q} && cp {input.settings:q} {output.receipt:q}"


rule features:
    """Compute features. Archives whose audio is unchanged are kept."""
    input:
        unpack(pipeline.inputs("features")),
    output:
        pipeline.outputs("features"),
        receipt=pipeline.receipt("features"),
    log:
        pipeline.log("features"),
    params:
        command=pipeline.command("features"),
    threads: pipeline.threads("features")
    resources:
        **pipeline.resources("features"),
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q} && cp {input.settings:q} {output.receipt:q}"


rule cmvn:
    """Gather the training features' mean and variance."""
    input:
        unpack(pipeline.inputs("cmvn")),
    output:
        pipeline.outputs("cmvn"),
        receipt=pipeline.receipt("cmvn"),
    log:
        pipeline.log("cmvn"),
    params:
        command=pipeline.command("cmvn"),
    threads: pipeline.threads("cmvn")
    resources:
        **pipeline.resources("cmvn"),
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q} && cp {input.settings:q} {output.receipt:q}"


rule vocab:
    """Learn the vocabulary."""
    input:
        unpack(pipeline.inputs("vocab")),
    output:
        pipeline.outputs("vocab"),
        receipt=pipeline.receipt("vocab"),
    log:
        pipeline.log("vocab"),
    params:
        command=pipeline.command("vocab"),
    threads: pipeline.threads("vocab")
    resources:
        **pipeline.resources("vocab"),
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q} && cp {input.settings:q} {output.receipt:q}"
