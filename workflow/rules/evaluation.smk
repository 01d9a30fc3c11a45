rule decode:
    """Transcribe the dev and test sets."""
    input:
        pipeline.inputs("decode"),
    output:
        pipeline.outputs("decode"),
    log:
        pipeline.log("decode"),
    params:
        command=pipeline.command("decode"),
    threads: workflow.cores
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q}"


rule score:
    """Measure the word error rates."""
    input:
        pipeline.inputs("score"),
    output:
        pipeline.outputs("score"),
    log:
        pipeline.log("score"),
    params:
        command=pipeline.command("score"),
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q}"


rule report:
    """Write the HTML report."""
    input:
        pipeline.inputs("report"),
    output:
        pipeline.outputs("report"),
    log:
        pipeline.log("report"),
    params:
        command=pipeline.command("report"),
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q}"
