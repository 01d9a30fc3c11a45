rule decode:
    """Transcribe the dev and test sets."""
    input:
        unpack(pipeline.inputs("decode")),
    output:
        pipeline.outputs("decode"),
        receipt=pipeline.receipt("decode"),
    log:
        pipeline.log("decode"),
    params:
        command=pipeline.command("decode"),
    threads: pipeline.threads("decode")
    resources:
        **pipeline.resources("decode"),
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q} && cp {input.settings:q} {output.receipt:q}"


rule score:
    """Measure the word error rates."""
    input:
        unpack(pipeline.inputs("score")),
    output:
        pipeline.outputs("score"),
        receipt=pipeline.receipt("score"),
    log:
        pipeline.log("score"),
    params:
        command=pipeline.command("score"),
    threads: pipeline.threads("score")
    resources:
        **pipeline.resources("score"),
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q} && cp {input.settings:q} {output.receipt:q}"


rule report:
    """Write the HTML report."""
    input:
        unpack(pipeline.inputs("report")),
    output:
        pipeline.outputs("report"),
        receipt=pipeline.receipt("report"),
    log:
        pipeline.log("report"),
    params:
        command=pipeline.command("report"),
    threads: pipeline.threads("report")
    resources:
        **pipeline.resources("report"),
    conda:
        "../envs/programs.yaml"
    shell:
        "{params.command:q} && cp {input.settings:q} {output.receipt:q}"
